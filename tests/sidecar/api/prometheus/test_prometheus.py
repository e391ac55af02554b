"""A real Prometheus scrapes a real daemon, and evaluates what deploy/monitoring ships."""

import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

from caboose_sidecar.api.prometheus.families import label
from support import fake_nvml, kernel_trees
from support.lab import CABOOSE, Api, eventually
from support.system import free_ports, program

pytestmark = pytest.mark.system

ROOT = Path(__file__).parents[4]
MONITORING = ROOT / "deploy/monitoring"
TOKEN = "a-token-for-this-test-alone"
RUN = 't5 "big"\\损失/{a=b}'
TAGS = ['"', "\\", "a\nb", "a\\nb", "a\rb", "a\0b", "a b", "a_b", "损失", '"} 1\nx{a="', "l" * 900, "l" * 901]
TRAINER = f"""
    run = caboose.init({RUN!r})
    run.log({{tag: number for number, tag in enumerate({TAGS!r})}} | {{'none': None}}, step=0)
    for step in range(1, 10_000):
        run.log({{'loss': 1 / step, 'nan': float('nan')}}, step=step)
        time.sleep(0.1)
"""
# Both versions' files, as the kernel decides which one a process is in.
CGROUP = {
    "memory.max": 1 << 30,
    "memory.current": 1 << 29,
    "memory.stat": "active_file 0\ninactive_file 0",
    "memory/memory.limit_in_bytes": 1 << 30,
    "memory/memory.usage_in_bytes": 1 << 29,
    "memory/memory.stat": "total_active_file 0\ntotal_inactive_file 0",
    "cpu.max": "250000 100000",
    "cpu.stat": "usage_usec 1\nnr_periods 1\nnr_throttled 0",
    "cpu/cpu.cfs_quota_us": 250_000,
    "cpu/cpu.cfs_period_us": 100_000,
    "cpu/cpu.stat": "nr_periods 1\nnr_throttled 0",
    "cpuacct/cpuacct.usage": 1,
}


def rules():
    groups = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


def promtool(*arguments, **options):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus(Api):
    def query(self, expression):
        return self.get("/api/v1/query", query=expression)["data"]["result"]

    def rules(self):
        groups = self.get("/api/v1/rules")["data"]["groups"]
        return {rule["name"]: rule for group in groups for rule in group["rules"]}


def with_limits(lab):
    """The start of a command that sees a made-up cgroup tree, in a mount namespace of its own."""
    for name, content in CGROUP.items():
        (path := lab.root / "cgroup" / name).parent.mkdir(exist_ok=True)
        path.write_text(f"{content}\n")
    script = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    return [program("unshare"), "--mount", "--propagation=private", "sh", "-c", script, lab.root / "cgroup"]


@pytest.fixture(scope="module")
def prometheus(shared_lab):
    lab = shared_lab
    daemon_port, own_port = free_ports(2)
    (token := lab.root / "token").write_text(TOKEN)
    limited = with_limits(lab)
    kernel_trees.rdma_port(lab.root / "kernel", "mlx5_0")
    caboose = [*limited, *kernel_trees.seeing(lab.root / "kernel"), *CABOOSE]
    daemon = lab.spawn(
        [*caboose, "serve", f"--http=127.0.0.1:{daemon_port}", "--destination=jsonl:out.jsonl"],
        {**fake_nvml.install(lab.root / "nvml", gpus=2), "CABOOSE_HTTP_TOKEN_FILE": token},
    )
    eventually(lambda: "/status\n" in daemon.said or daemon.poll() is not None)
    assert daemon.poll() is None, daemon.said
    lab.spawn([*limited, sys.executable, lab.script(TRAINER)], {"CUDA_VISIBLE_DEVICES": "1"})

    config = yaml.safe_load(
        re.search("```yaml\n(.*?)```", (ROOT / "docs/prometheus.md").read_text(), re.S)[1]
    )
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{daemon_port}"]}]
    job["authorization"]["credentials_file"] = str(token)
    config["scrape_configs"].append({"job_name": "no-token", "static_configs": job["static_configs"]})
    (lab.root / "prometheus.yml").write_text(json.dumps(config))
    server = lab.spawn([program("prometheus"), f"--web.listen-address=127.0.0.1:{own_port}"])
    eventually(lambda: "ready to receive web requests" in server.said or server.poll() is not None)
    assert server.poll() is None, server.said

    prometheus = Prometheus(f"http://127.0.0.1:{own_port}")
    prometheus.target = f"http://127.0.0.1:{daemon_port}/metrics"
    eventually(lambda: prometheus.query('caboose_rank_scalar{tag="loss"}'))
    return prometheus


def test_each_alert_is_tested_firing_and_not_firing():
    promtool("test", "rules", MONITORING / "alerts.test.yml")

    tests = yaml.safe_load((MONITORING / "alerts.test.yml").read_text())["tests"]
    tried = {(each["alertname"], bool(each["exp_alerts"])) for t in tests for each in t["alert_rule_test"]}
    assert tried == {(rule["alert"], fires) for rule in rules() for fires in (True, False)}


def test_only_the_scrape_with_the_token_succeeds(prometheus):
    def targets():
        active = prometheus.get("/api/v1/targets")["data"]["activeTargets"]
        found = {each["labels"]["job"]: each for each in active}
        return found["caboose"]["health"] == "up" and "401" in found["no-token"]["lastError"]

    eventually(targets)


def test_promtool_finds_no_fault_in_the_metrics(prometheus):
    eventually(lambda: prometheus.query("caboose_rank_process_cpu_cores and caboose_rank_gpu_memory_ratio"))
    request = urllib.request.Request(prometheus.target, headers={"Authorization": f"Bearer {TOKEN}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        promtool("check", "metrics", input=answer.read().decode())


def test_users_text_arrives_as_it_was_logged(prometheus):
    found = eventually(lambda: prometheus.query('caboose_rank_scalar{tag!~"loss|nan"}'))

    assert {each["metric"]["run"] for each in found} == {RUN}
    values = {each["metric"]["tag"]: int(each["value"][1]) for each in found}
    assert values == {tag if len(tag) < 100 else label(tag): number for number, tag in enumerate(TAGS)}


def test_a_rank_has_its_own_limit_and_gpus(prometheus):
    expected = {
        "cgroup_memory_limit_bytes": 1 << 30,
        "cgroup_memory_ratio": 0.5,
        "cgroup_cpu_limit_cores": 2.5,
        "cgroup_cpu_cores": 0,
        "gpu_utilization_ratio": 0.2,
    }
    for name, value in expected.items():
        (found,) = eventually(lambda name=name: prometheus.query(f"caboose_rank_{name}"))
        assert float(found["value"][1]) == pytest.approx(value)


def test_every_query_of_the_dashboard_has_data(prometheus):
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    values = {"__rate_interval": "1m"}

    def ask(query):
        return eventually(lambda: prometheus.query(re.sub(r"\$(\w+)", lambda name: values[name[1]], query)))

    for variable in dashboard["templating"]["list"]:
        if variable["type"] == "query":
            selector, name = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert all(name in each["metric"] for each in ask(selector))
            values[variable["name"]] = variable.get("allValue", "loss")
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", ())]
    assert len(targets) > 20
    for target in targets:
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        assert all(legend <= each["metric"].keys() for each in ask(target["expr"])), target


def test_a_death_fires_its_alerts_and_the_rules_name_only_metrics_that_exist(prometheus, shared_lab):
    source = "run = caboose.init('dies'); run.log({'loss': 1}); run.flush(60); tell(); wait()"
    for _ in range(2):
        trainer = shared_lab.start(source)
        trainer.hear()
        trainer.sigkill()

    def firing():
        alerts = [each["labels"] for rule in prometheus.rules().values() for each in rule["alerts"]]
        assert {(each["alertname"], each["run"]) for each in alerts if "run" in each} == {
            ("CabooseRunDied", "dies"),
            ("CabooseRunRestarted", "dies"),
            ("CabooseRunNonFinite", RUN),
            ("CabooseRunDropsData", RUN),
        }
        return True

    eventually(firing)
    health = {name: rule["health"] for name, rule in prometheus.rules().items()}
    assert health == {rule["alert"]: "ok" for rule in rules()}
    named = {name for rule in rules() for name in re.findall(r"caboose_\w+", rule["expr"])}
    assert named <= set(prometheus.get("/api/v1/label/__name__/values")["data"])
