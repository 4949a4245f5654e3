"""Lists and ends descendants, so that none outlives this process. Nothing else is ever signalled."""

import contextlib
import ctypes
import os
import signal
import time

PR_SET_PDEATHSIG, PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 1, 15, 36
CHECK_SECONDS = 0.2
GRACE_SECONDS = 3.0  # for supervisors to remove their ranks' files, and launchers their own
_STATE_FIELD, _EXIT_STATUS_FIELD = 0, 49  # of /proc/PID/stat, counted from after the name


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)


def rename(name: str) -> None:
    """Set the name that `ps` and `top` show, where a forked process would pass for its parent."""
    ctypes.CDLL(None).prctl(PR_SET_NAME, name.encode(), 0, 0, 0)


def descendants(pid: int) -> list[int]:
    """Return the ids of the process's children, followed by those of theirs. One that has gone has none."""
    try:
        with open(f"/proc/{pid}/task/{pid}/children") as listing:  # noqa: PTH123 (pathlib would delay a reaper's start)
            children = list(map(int, listing.read().split()))
    except OSError:
        return []
    return children + [later for child in children for later in descendants(child)]


def unreaped_status(pid: int) -> int | None:
    """Return the exit code of a process that has died and that its parent has yet to collect, and otherwise None."""
    statuses = []
    try:
        for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208 (as above)
            with open(f"/proc/{pid}/task/{thread}/stat", "rb") as stat:  # noqa: PTH123
                fields = stat.read().rpartition(b")")[2].split()
            if fields[_STATE_FIELD] != b"Z":
                return None
            statuses.append(int(fields[_EXIT_STATUS_FIELD]))
    except OSError:
        return None
    return os.waitstatus_to_exitcode(max(statuses)) if statuses else None  # a main thread that left early has 0


def reap() -> dict[int, int]:
    """Collect the children that have ended, and return their exit codes by process id."""
    statuses = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return statuses


def end_descendants() -> None:
    """Terminate every child, adopted ones too, and kill those that outlast the grace period."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return  # there is none, which spares a search of all the machine's processes
    import psutil  # here, so that it does not delay a launch

    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    deadline, asked = time.monotonic() + GRACE_SECONDS, set()
    while children := psutil.Process().children():
        overdue = time.monotonic() > deadline
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                if overdue:
                    child.kill()
                elif child.pid not in asked:
                    asked.add(child.pid)
                    child.terminate()
        signal.sigtimedwait({signal.SIGCHLD}, CHECK_SECONDS)
        reap()
