"""A plain machine with `max_lifetime`, from power-on."""


def test_its_own_cloud_config_runs_and_the_lifetime_ends_it(machine):
    config = "#cloud-config\nruncmd: [echo own-data-ran >/dev/console]\n" + "# filler\n" * 1500
    m = machine(None, cold=True).start(config, max_lifetime="3m").is_ready()
    assert m.user_data[:2] == b"\x1f\x8b"
    m.sees("own-data-ran")
    m.ends(240, "max_lifetime is over")


def test_a_first_step_that_hangs_does_not_keep_it(machine):
    config = "#cloud-config\nbootcmd: ['echo now-stuck >/dev/console; sleep infinity']\n"
    m = machine(None, cold=True).start(config, max_lifetime="90s").orphan()
    m.sees("now-stuck")
    m.ends(240, "max_lifetime is over")


def test_a_script_saved_on_windows_runs_and_a_reboot_keeps_the_machine_until_its_time(machine):
    script = "\ufeff#!/bin/bash\r\nif true; then\r\n  echo clean-$((1 + 1)) >/dev/console; reboot\r\nfi\r\n"
    m = machine(None, cold=True).start(script, max_lifetime="5m").is_ready()
    m.sees("(?s)clean-2.*Restarting system")
    assert "removing the machine" not in m.guest.console
    m.ends(400, "max_lifetime is over")


def test_a_script_saved_on_windows_runs_without_a_lifetime(machine):
    machine(None, cold=True).start("#!/bin/sh\r\necho clean-$((1 + 1)) >/dev/console\r\n").sees("clean-2")


def test_a_stop_through_the_cloud_powers_it_off_and_removes_nothing(machine):
    m = machine(None, cold=True).start("#!/bin/sh\n", max_lifetime="1h").is_ready()
    m.sees("Cloud-init .* finished")
    m.guest.monitor("system_powerdown")
    m.ends(200)
    assert "removing the machine" not in m.guest.console and "Restarting system" not in m.guest.console


def test_its_own_power_off_becomes_a_reboot_and_muster_remove_ends_it(machine):
    """On EC2, a power-off from inside would delete the disk."""
    m = machine(None, cold=True).start("#!/bin/sh\necho results >/root/kept\npoweroff\n", max_lifetime="1h").is_ready()
    m.sees("(?s)restarting instead of powering off.*Restarting system.*Cloud-init [^\n]* finished", 700)
    assert m.ssh("sudo cat /root/kept") == "results\n" and "removing the machine" not in m.guest.console
    m.ssh("sudo muster remove")
    m.ends(200, "it was told to remove itself")
