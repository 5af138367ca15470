"""A program on a pseudo-terminal, driven as a person would."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import tempfile
import termios
import time
from pathlib import Path

PATIENCE_SECONDS = 60
CTRL_C, CTRL_D = "\x03", "\x04"
UP, LEFT = "\x1b[A", "\x1b[D"


def pasted(text):
    """What a terminal in bracketed paste mode sends for this text."""
    return f"\x1b[200~{text}\x1b[201~"


class Terminal:
    def __init__(self, *command, state=None):
        """`state` is the folder for a chat's history; by default a fresh one."""
        self.state = tempfile.TemporaryDirectory()
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 24, 120, 0, 0))
        self.process = subprocess.Popen(
            [*map(str, command)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": "xterm", "XDG_STATE_HOME": str(state or self.state.name)},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        os.close(slave)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        self.state.cleanup()

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        """Waits for the pattern, and returns all that was shown up to its end."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (match := re.search(pattern.encode(), self.unread)):
            ready, _, _ = select.select([self.master], [], [], max(0, deadline - time.monotonic()))
            assert ready, f"no {pattern!r} in {self.unread[-2000:]!r}"
            self.unread += os.read(self.master, 1 << 16)
        shown, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return shown.decode()

    def wait_for_line_editor(self):
        """The editor shows its prompt, and then takes the terminal out of line mode."""
        self.expect(r"(^|\n|\[0m)(> |\.\.\. )")
        self.wait_for_raw_mode()

    def wait_for_raw_mode(self):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while termios.tcgetattr(self.master)[3] & termios.ICANON:
            assert time.monotonic() < deadline, "the terminal is still in line mode"
            time.sleep(0.005)

    def discard_line(self):
        """Ctrl-C, once the editor waits for a key. Only a read that is under way is interrupted."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while ") S " not in Path(f"/proc/{self.process.pid}/stat").read_text():
            assert time.monotonic() < deadline, "the editor is still busy"
            time.sleep(0.005)
        self.type(CTRL_C)

    def exit_status(self):
        return self.process.wait(PATIENCE_SECONDS)
