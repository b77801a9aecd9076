"""kjob's five modes, directly and through Kueue."""

RUN = "muster_kjob_run.it"


def test_a_job(lab, tf):
    lab.profile()
    tf.apply(lab.run(cmd=["sh", "-c", "hostname | tee out"]))
    assert tf.state(RUN)["logs"] == (lab.shared / "out").read_text()
