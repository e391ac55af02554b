"""Forks, pickled copies and the workers of `multiprocessing`."""

import pytest

from support.lab import eventually


def test_200_forks_while_a_thread_logs_repeat_nothing_and_leave_the_run_open(shared_lab, daemon, name):
    trainer = shared_lab.start(
        """
        import threading
        run, done = caboose.init(), threading.Event()
        def count():
            global step
            step = 0
            while not done.wait(0.001):
                for _ in range(20):
                    run.log({"parent": step}, step=step)
                    step += 1
        thread = threading.Thread(target=count)
        thread.start()
        run.add_losses({"ce": 1})
        for number in range(200):
            if (pid := os.fork()) == 0:
                if number % 4 == 0:
                    run.log({"child": number}, step=number)
                (sys.exit if number % 5 == 0 else os._exit)(0)
            assert os.waitpid(pid, 0)[1] == 0
        done.set(); thread.join()
        assert run.flush(60)
        tell(step); wait()
        """,
        {"CABOOSE_RUN": name},
    )
    count = int(trainer.hear())
    eventually(lambda: len(shared_lab.journals()) == 1)

    assert daemon.run(name)["state"] == "running"
    assert daemon.scalars(name, "parent", history="all") == [(step, step) for step in range(count)]
    assert daemon.scalars(name, "child", history="all") == [(step, step) for step in range(0, 200, 4)]
    trainer.finish()
    assert len(daemon.scalars(name, "loss/ce", history="all")) == 1
    assert (daemon.run(name)["state"], daemon.run(name)["dropped"], trainer.warnings) == ("finished", {}, [])


def test_a_thousand_pickled_copies_share_one_stream_a_process(train, daemon, name):
    train(
        """
        import multiprocessing, psutil, threading
        def work(run, number):
            run.log({"n": number}, step=number)
            run.log({"inherited": 1})
            journals = [file for file in psutil.Process().open_files() if file.path.endswith("/lock")]
            return len(journals), psutil.Process().num_fds(), threading.active_count()
        if __name__ == "__main__":
            run = caboose.init()
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                counts = pool.starmap(work, [(run, number) for number in range(1000)], chunksize=1)
                pool.close(); pool.join()
            journals, descriptors, threads = map(max, zip(*counts))
            assert journals == 1 and descriptors < 40 and threads == 1, counts[-1]
        """
    )
    eventually(lambda: daemon.scalars(name, "n") == [(number, number) for number in range(1000)])
    eventually(lambda: daemon.scalars(name, "inherited") == [(number, 1) for number in range(1000)])
    assert daemon.run(name)["state"] == "finished"


def test_copies_of_a_whole_sweep_keep_few_streams_open(train, daemon, name):
    train(
        f"""
        import pickle, psutil
        for number in range(40):
            run = caboose.init(f"{name}/{{number}}")
            run.progress(7)
            pickle.loads(pickle.dumps(run)).log({{"n": number}})
        assert run.close(60)
        deadline = time.monotonic() + 30
        while sum(file.path.endswith("/lock") for file in psutil.Process().open_files()) > 16:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        """
    )
    for number in range(40):
        eventually(lambda number=number: daemon.scalars(f"{name}/{number}", "n") == [(7, number)])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_that_owns_a_run_closes_it_with_its_own_outcome(train, daemon, name, method):
    train(
        f"""
        import multiprocessing, threading
        def start(ending):
            caboose.init("{name}/" + ending).log({{"x": 1}}, step=0)
        def work(ending):
            if ending == "thread":
                thread = threading.Thread(target=start, args=(ending,))
                thread.start(); thread.join()
            else:
                start(ending)
            if ending != "return":
                raise SystemExit(1) if ending == "exit" else RuntimeError("diverged")
        if __name__ == "__main__":
            caboose.init()
            for ending in ("return", "raise", "exit", "thread"):
                worker = multiprocessing.get_context("{method}").Process(target=work, args=(ending,))
                worker.start(); worker.join()
                assert worker.exitcode == (ending != "return")
        """
    )
    for ending, state in {
        "return": "finished",
        "raise": "failed",
        "exit": "failed",
        "thread": "failed",
    }.items():
        assert (ending, daemon.run(f"{name}/{ending}")["state"]) == (ending, state)
        assert daemon.scalars(f"{name}/{ending}", "x") == [(0, 1)]
    assert daemon.run(name)["state"] == "finished"
