import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn

from caboose.integrations.torch import unwatch, watch
from support.stand_in_gpu import Device

pytestmark = pytest.mark.framework

LAYERS = ("0", "2", "3")
TAGS = {f"norms/{kind}/{layer}" for kind in ("grad", "weight") for layer in LAYERS}


@pytest.fixture(autouse=True)
def nothing_stays_watched():
    yield
    unwatch()


def network(device="cpu"):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Linear(8, 1)).to(device)


def loss_of(model):
    return model(torch.randn(16, 4, device=next(model.parameters()).device)).square().mean()


def norm(tensors):
    return pytest.approx(torch.cat([each.detach().flatten() for each in tensors]).norm().item(), rel=1e-5)


def train(model, run, steps=4, optimizer=None, scaler=None):
    """Accumulates two batches a step. Returns the norms that each step should have."""
    optimizer = optimizer or torch.optim.SGD(
        model.parameters(), 0.01, momentum=0.9, nesterov=True, foreach=True
    )
    scaler, expected = scaler or torch.amp.GradScaler("cpu", enabled=False), {tag: [] for tag in TAGS}
    parameters = list(model.parameters())
    for step in range(1, steps + 1):
        run.progress(step)
        for _ in range(2):
            scaler.scale(loss_of(model)).backward()
        for layer, own in zip(LAYERS, zip(parameters[::2], parameters[1::2], strict=True), strict=True):
            expected[f"norms/weight/{layer}"].append((step, norm(own)))
            expected[f"norms/grad/{layer}"].append(
                (step, norm(each.grad / scaler.get_scale() for each in own))
            )
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return expected


def test_it_logs_what_the_optimizer_gets_and_changes_nothing(run, stored):
    train(unwatched := network(), run)
    watch(model := network(), every=2, run=run)
    expected = train(model, run)
    assert stored(run) == {tag: points[1::2] for tag, points in expected.items()}
    assert all(map(torch.equal, model.parameters(), unwatched.parameters()))


@pytest.mark.parametrize("fused", [False, True])
def test_a_scalers_gradients_are_unscaled_and_a_step_that_it_skips_is_left_out(run, stored, fused):
    watch(model := network(), every=1, run=run)
    optimizer, scaler = torch.optim.Adam(model.parameters(), fused=fused), torch.amp.GradScaler("cpu")
    overflow = model[0].weight.register_hook(lambda gradient: gradient * torch.inf)
    train(model, run, 1, optimizer, scaler)
    overflow.remove()
    assert scaler.get_scale() == 2**15
    expected = train(model, run, 2, optimizer, scaler)
    assert stored(run) == expected


def test_a_closures_gradients_are_read_after_it_has_run_and_the_counter_stays(run, stored):
    watch(model := network(), every=1, run=run)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        optimizer.zero_grad()
        optimizer.step(closure=lambda: loss_of(model).backward())
    assert stored(run)["norms/grad/3"][-1] == (0, norm(each.grad for each in model[3].parameters()))
    assert run.step == 0


def test_a_compiled_model_under_ddp_keeps_its_names_its_one_graph_and_its_collectives(run, stored, tmp_path):
    graphs = []
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        compiled = torch.compile(
            network(), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
        )
        watch(model := nn.parallel.DistributedDataParallel(compiled), every=1, run=run)
        expected = train(model, run)
        assert stored(run) == expected and len(graphs) == 1
        with torch.profiler.profile() as profile:
            torch.optim.SGD(model.parameters()).step()
        names = [each.name for each in profile.events()]
        assert "aten::linalg_vector_norm" in names and not any("c10d" in each for each in names)
    finally:
        torch.distributed.destroy_process_group()


def test_a_compiled_optimizer_is_watched_too(run, stored):
    watch(model := network(), every=2, run=run)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    optimizer.step = torch.compile(optimizer.step, backend="eager")
    expected = train(model, run, 4, optimizer)
    assert stored(run) == {tag: points[1::2] for tag, points in expected.items()}


def test_copies_are_not_watched_and_the_model_is_not_kept_alive(run, stored):
    watch(model := network(), every=1, run=run)
    assert b"caboose" not in pickle.dumps(model)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        train(other, run)
    assert stored(run) == {}
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_two_models_keep_their_curves_apart_and_a_closed_run_stays_closed(run, stored, daemon):
    models = network(), network()
    for model in models:
        watch(model, every=1, run=run)
        train(model, run, 1)
    assert set(stored(run)) == TAGS | {"{}/{}/model2/{}".format(*tag.split("/")) for tag in TAGS}
    run.close()
    torch.optim.SGD(models[0].parameters()).step()
    assert len(stored(run)["norms/weight/0"]) == 1 and daemon.run(run.name)["state"] == "finished"


def test_wandbs_watch_logs_to_its_run_until_unwatch(shared_lab, daemon):
    trainer = shared_lab.train("""
        import torch
        from caboose.integrations import wandb
        wandb.init(project="p", id="watched")
        optimizer = torch.optim.SGD((model := torch.nn.Sequential(torch.nn.Linear(2, 1))).parameters())
        wandb.watch(model, log="all", log_freq=2)
        for step in range(8):
            wandb.log({"loss": (loss := model(torch.ones(2)).sum())})
            loss.backward(); optimizer.step()
            step == 4 and wandb.unwatch(model)
        wandb.finish()
    """)
    assert not trainer.warnings
    assert [step for step, _ in daemon.scalars("p/watched", "norms/grad/0")] == [1, 3]


@pytest.mark.parametrize(("model", "every"), [(object(), 1), (nn.ReLU(), 0), (nn.ReLU(), "often")])
def test_a_wrong_argument_is_an_error(model, every):
    with pytest.raises(ValueError, match=r"Module|every"):
        watch(model, every)


def test_it_does_not_wait_for_a_stand_in_gpu(run, stored, monkeypatch):
    gpu, model = Device(monkeypatch.setattr), nn.Module()
    model.scale = nn.Parameter(gpu.tensor([3.0, 4.0]))
    model.scale.grad = gpu.tensor([0.0, 2.0])
    watch(model, every=1, run=run)
    torch.optim.SGD(model.parameters(), foreach=False).step()
    assert gpu.queued
    gpu.run()
    assert stored(run) == {"norms/weight/scale": [(0, 5)], "norms/grad/scale": [(0, 2)]}


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no NVIDIA GPU")
def test_it_does_not_wait_for_a_real_gpu(run, stored):
    watch(model := network("cuda"), every=1, run=run)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    expected = train(model, run, 2, optimizer, torch.amp.GradScaler())
    assert stored(run) == expected
    loss_of(model).backward()
    torch.cuda._sleep(4_000_000_000)  # cycles, or about two seconds
    optimizer.step()
    assert not torch.cuda.current_stream().query()
    assert len(stored(run)["norms/grad/0"]) == 3
