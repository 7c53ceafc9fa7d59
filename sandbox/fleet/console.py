"""An instance's serial console, with the noise that a real one has around a script's words."""

from phasegate.runtime import clock

_KEPT_BYTES = 64 * 1024
# EC2 posts the buffered output a few minutes after a start, and again after a termination.
_POSTED_AFTER = 300.0
_XEN_FAMILIES = ("t1", "t2", "m1", "m2", "m3", "m4", "c1", "c3", "c4", "r3", "r4", "i2", "i3", "d2")
_BEFORE = (
    "[    0.000000] Linux version 6.1.0 (sandbox) #1 SMP",
    "[  \x1b[0;32mOK  \x1b[0m] Reached target \x1b[0;1;39mNetwork is Online\x1b[0m.",
)
_AFTER = (
    "<14>cloud-init: -----BEGIN SSH HOST KEY FINGERPRINTS-----",
    "<14>cloud-init: 256 SHA256:c2FuZGJveA root@sandbox (ED25519)",
    "<14>cloud-init: -----END SSH HOST KEY FINGERPRINTS-----",
    "sandbox login: ",
)


def has_latest_output(instance_type: str) -> bool:
    """Only instances on the Nitro hypervisor can be asked for more than the buffered output."""
    return instance_type.partition(".")[0] not in _XEN_FAMILIES


class Console:
    def __init__(self) -> None:
        self._started = clock.now()
        self._lines = [(self._started, line) for line in _BEFORE]

    def write(self, line: str) -> None:
        self._lines.append((clock.now(), line))

    def write_as_script(self, text: str) -> None:
        """cloud-init passes on what UserData prints, under its own name."""
        for line in text.splitlines():
            self.write(f"[{clock.now() - self._started:12.6f}] cloud-init[1842]: {line}")

    def begin_script(self, text: str) -> None:
        self.write_as_script(f"Cloud-init v. 22.2.2 running 'modules:final'\n{text}")

    def end_script(self, success: bool) -> None:
        if not success:
            self.write_as_script("cc_scripts_user.py[WARNING]: Failed to run module scripts-user")
        self.write_as_script("Cloud-init v. 22.2.2 finished. Datasource DataSourceEc2.")
        for line in _AFTER:
            self.write(line)

    def output(self, *, is_whole: bool) -> bytes:
        posted = self._started + _POSTED_AFTER
        lines = (line for at, line in self._lines if is_whole or at <= posted <= clock.now())
        return "".join(f"{line}\r\n" for line in lines).encode(errors="replace")[-_KEPT_BYTES:]
