"""Runs a command, and sees to it that nothing of it outlives it or the client.

usage: python -m gpumpi_lab.launch.reaper CLIENT_PID SCRATCH_FOLDER COMMAND...

Only descendants of this process are ever signalled. As their subreaper it also inherits those that detach.
"""

import os
import shutil
import signal
import sys

from gpumpi_lab.linux import process_tree

CLIENT_CHECK_SECONDS = 0.2
_AWAITED = {signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGALRM}


def under_reaper(scratch: str, *command: str) -> list[str]:
    return [sys.executable, "-P", "-m", __name__, str(os.getpid()), scratch, *command]


def main(client: int, scratch: str, command: list[str]) -> int:
    process_tree.adopt_orphans()
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        started = os.posix_spawnp(command[0], command, os.environ, setsigmask=(), setsigdef=(signal.SIGPIPE,))
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}")
    status = None
    # Not sigtimedwait: if this process is suspended past the timeout, Python makes up a signal for it to return.
    signal.setitimer(signal.ITIMER_REAL, CLIENT_CHECK_SECONDS, CLIENT_CHECK_SECONDS)
    # Not PR_SET_PDEATHSIG, which fires when the thread that started this process ends.
    while status is None and os.getppid() == client:
        received = signal.sigwait(_AWAITED)
        status = process_tree.reap().get(started)
        if received not in (signal.SIGCHLD, signal.SIGALRM):
            break
    process_tree.end_descendants()
    if os.getppid() != client:
        shutil.rmtree(scratch, ignore_errors=True)
    return 128 - status if status and status < 0 else status or 0


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))  # Python's own shutdown would only delay the news
