"""Reads the command's text as a person does: on a terminal, or with its wrapped lines joined."""

import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import termios


def unwrapped(text):
    return " ".join(text.replace("\\\n", "").split())


class Output(str):
    """Finds a phrase also where it was wrapped, which depends on this machine's names and paths."""

    def __contains__(self, phrase):
        return phrase in str(self) or phrase in unwrapped(self)


def last_command(text):
    """With the backslashes that carry it over several lines."""
    return re.findall(r"^    \S(?:.*\\\n)*.*", text, re.MULTILINE)[-1]


def on_terminal(tool, *words, columns=120, **variables):
    """Both streams."""
    ours, its = pty.openpty()
    fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environment |= {"TERM": "xterm"} | variables
    command = [tool.program, *map(str, words)]
    with subprocess.Popen(command, cwd=tool.folder, env=environment, stdout=its, stderr=its):
        os.close(its)
        shown = b""
        with contextlib.suppress(OSError):  # A terminal ends with an error.
            while more := os.read(ours, 1 << 16):
                shown += more
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")
