def test_torchs_allocator_is_read_by_the_thread_that_logs_and_never_by_the_sender(train, daemon, name):
    train(
        """
        import threading, types
        from caboose._heartbeat.gpus import allocator
        readers = []
        def books(index):
            readers.append(threading.get_ident())
            return {kind: {"all": {"current": 1 << 30}} for kind in ("allocated_bytes", "reserved_bytes")}
        sys.modules["torch.cuda"] = types.SimpleNamespace(
            is_initialized=lambda: True,
            get_allocator_backend=lambda: "native",
            device_count=lambda: 1,
            memory_stats_as_nested_dict=books,
        )
        run, step = caboose.init(), 0
        while len(readers) < 2:
            run.log({"x": 1.0}, step=(step := step + 1))
            time.sleep(0.01)
        assert readers == [threading.get_ident()] * 2 and step > 2
        assert allocator.memory == ((1 << 30, 1 << 30),)
        run.log({"steps": step}, step=step)
        """
    )
    ((steps, _),) = daemon.scalars(name, "steps")
    assert daemon.scalars(name, "x") == [(step, 1) for step in range(1, steps + 1)]
