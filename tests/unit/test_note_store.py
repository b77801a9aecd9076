import contextlib
import fcntl

from tfplugin import NoteStore


def test_a_note_whose_block_ends_during_a_read_is_not_returned(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_DATA_DIR", str(tmp_path))
    store, running, flock = NoteStore("creates"), contextlib.ExitStack(), fcntl.flock
    running.enter_context(store.while_running("live"))({"id": 1})
    store.put("left", {"id": 2})
    assert store.read_all() == {"left": {"id": 2}}

    def end_the_block_first(descriptor, operation):
        running.close()
        flock(descriptor, operation)

    store.remove("left")
    monkeypatch.setattr(fcntl, "flock", end_the_block_first)
    assert store.read_all() == {}
