"""Shows a debugging session, and carries out what the user does in it."""

import contextlib
import queue
import threading
from collections.abc import Callable

import ipywidgets as widgets

from gpumpi_lab.model.debugging import parse_ranks
from gpumpi_lab.model.errors import InputError, LabError
from gpumpi_lab.model.source import Where
from gpumpi_lab.panel.controls import show, styled
from gpumpi_lab.panel.debugging.inspector import Inspector, Ranks
from gpumpi_lab.panel.debugging.plans import Plan
from gpumpi_lab.panel.relay import Action
from gpumpi_lab.reports import html
from gpumpi_lab.results.run import Run
from gpumpi_lab.session.debugging.session import DebugSession
from gpumpi_lab.session.thread import SessionThread

OUTPUT_SECONDS = 0.25
# Each is a macro of assets/debugging.html. They are replaced separately, so that the rest keeps its typed text.
_PARTS = ("status", "files", "listing", "breakpoints", "stacks", "variables", "array", "console", "pending", "output")


class SessionView(widgets.VBox):
    """This owns the widgets of a session. The Run tab makes one, which is hidden between sessions.

    While a session lasts, a thread of this view's takes the user's actions in turn and draws the answers. So neither
    the kernel nor the lab's event loop waits for a rank. `on_end` gets the run, or the error that took its place.
    """

    def __init__(self, session_thread: SessionThread, on_end: Callable[[Run | BaseException | None], None]) -> None:
        self._session_thread, self._on_end = session_thread, on_end
        self._actions: queue.SimpleQueue[Action | None] = queue.SimpleQueue()  # None stands for the session's news
        self._is_stopping = False
        self.inspector: Inspector | None = None
        self.last_plan: Plan | None = None  # with the breakpoints that the last session ended with
        self.parts = parts = {name: widgets.HTML() for name in (*_PARTS, "toolbar", "problem", "prompt")}
        styled(parts["listing"], "scrolling", "code")
        styled(parts["variables"], "scrolling")
        styled(parts["stacks"], "scrolling")
        adding = widgets.HTML(html.render("debugging.new_breakpoint"))
        left = widgets.VBox([parts["files"], parts["listing"], parts["breakpoints"], adding])
        right = widgets.VBox([parts["stacks"], parts["variables"]])
        above = [parts[name] for name in ("toolbar", "problem", "status")]
        below = [parts[name] for name in ("prompt", "console", "array", "pending", "output")]
        super().__init__([*above, styled(widgets.Box([left, right]), "columns"), *below])
        show(styled(self, "session"), False)

    def start(self, plan: Plan) -> None:
        """Start a session, or raise `LabError` if the plan cannot be carried out."""
        self._actions, self._is_stopping = queue.SimpleQueue(), False
        inspector = self._open(plan)
        self.parts["toolbar"].value = html.render("debugging.toolbar")
        self.parts["prompt"].value = html.render("debugging.prompt", plan)
        self.complain("")
        self._draw(inspector)
        show(self, True)
        threading.Thread(target=self._serve, name="gpumpi-lab debugging", daemon=True).start()

    def act(self, action: Action) -> None:
        """Take an action of the user's. It returns at once."""
        if not (inspector := self.inspector):
            return
        if action.name == "stop":  # which must not wait its turn behind a slow expression
            self._is_stopping = True
            threading.Thread(target=_stop, args=[inspector.session], name="gpumpi-lab stopping", daemon=True).start()
        else:
            self._actions.put(action)

    def complain(self, text: str) -> None:
        self.parts["problem"].value = html.render("problem", text) if text else ""

    def _open(self, plan: Plan) -> Inspector:
        self.inspector = inspector = Inspector(self._session_thread, plan)
        inspector.session.listeners.append(lambda: self._actions.put(None))
        self._actions.put(None)  # there may have been news already
        return inspector

    def _serve(self) -> None:
        assert self.inspector
        try:
            while not self.inspector.session.ended:
                try:
                    self._take_turn(self.inspector)
                except LabError as error:
                    self.complain(str(error))
                    self._actions.put(None)
        finally:  # a session without this thread would hold the ranks, with no way to move them
            session, self.last_plan = self.inspector.session, self.inspector.next_plan
            _stop(session)
            show(self, False)
            self.parts["toolbar"].value = ""  # so that the next session does not inherit its choice of ranks
            self.inspector = None
            self._on_end(session.run or session.error)

    def _take_turn(self, inspector: Inspector) -> None:
        try:
            action = self._actions.get(timeout=OUTPUT_SECONDS)
        except queue.Empty:
            self._draw(inspector, ("output",))
            return
        if action:
            self.complain("")
            self._carry_out(inspector, action)
        while self._actions.empty() and not inspector.session.ended:
            inspector.follow()
            self._draw(inspector)
            if not inspector.ask_again():
                break

    def _carry_out(self, inspector: Inspector, action: Action) -> None:
        value, fields = action.value, action.fields
        expression = value or fields.get("expression", "").strip()
        match action.name:
            case "move":
                inspector.move(value, _chosen_ranks(action))
            case "restart" if not self._is_stopping:
                self._open(inspector.next_plan)  # a lab's new session ends its last
            case "toggle-breakpoint":
                file, _, line = value.rpartition(":")
                inspector.toggle_breakpoint(file, int(line), _chosen_ranks(action))
            case "add-breakpoint":
                inspector.add_breakpoint(fields["breakpoint"])
            case "change-breakpoint":
                inspector.change_breakpoint(int(value), fields[f"breakpoint-{value}"])
            case "remove-breakpoint":
                inspector.session.remove_breakpoint(int(value))
            case "open":
                file, _, line = value.rpartition(":")
                inspector.open(Where(file, int(line), ""))
            case "choose-frame":
                rank, _, index = value.partition(":")
                inspector.choose_frame(int(rank), int(index) if index else None)
            case "evaluate" | "draw":
                self.parts["console"].value = html.render("debugging.console", inspector, expression)
                (inspector.draw if action.name == "draw" else inspector.evaluate)(expression, _chosen_ranks(action))
            case "close-array":
                inspector.arrays = None

    def _draw(self, inspector: Inspector, names: tuple[str, ...] = _PARTS) -> None:
        for name in names:
            self.parts[name].value = html.render(f"debugging.{name}", inspector)


def _chosen_ranks(action: Action) -> Ranks:
    typed = action.fields.get("ranks", "").strip()
    try:
        return None if typed in ("", "all") else parse_ranks(typed)
    except InputError as error:
        raise InputError(f"{error}, or all") from None


def _stop(session: DebugSession) -> None:
    with contextlib.suppress(Exception):  # it is the session's `error`, which `on_end` gets
        session.stop()
