"""The findings about MPI calls, and the runs that must not get them, on evidence that is made up."""

from dataclasses import replace

import pytest
from support import errors, states
from support.synthetic import buffer, evidence_of, ranks_of

from gpumpi_lab.diagnosis.live.verdict import is_hopeless, judge
from gpumpi_lab.model.events import ANY, NOBODY, UNORDERED, Channel, State
from gpumpi_lab.model.evidence import Access, Fault, Leak, Misuse, Race, Raised
from gpumpi_lab.model.source import Frame, Where
from gpumpi_lab.model.values import DataSite, Sighting

IN_CALL, PENDING = State.IN_CALL, State.PENDING
INTS, FLOATS = "1 1:4:MPI_INT", "1 1:4:MPI_FLOAT"
OPEN_MPI_FATAL = """\
[n1:00000] *** An error occurred in MPI_Cart_shift
[n1:00000] *** reported by process [2971009025,1]
[n1:00000] *** on communicator MPI_COMM_WORLD
[n1:00000] *** MPI_ERR_TOPOLOGY: invalid communicator topology
"""
MPICH_FATAL = (
    "Abort(1010) on node 1 (rank 1 in comm 0): Fatal error in internal_Cart_shift: Invalid topology, error stack:"
)


def found(ranks, stop_reason="completed", **more):
    """Return the cause, severity, culprits and line of each finding."""
    findings = judge(evidence_of(ranks, stop_reason, **more)).findings
    return [
        (finding.cause, finding.severity, finding.ranks, finding.where and finding.where.line) for finding in findings
    ]


def raising(rank, error="KeyError", family="", code="", line=9):
    stack = (Frame("solver.py", line, rank.events[line - 1].name if line <= len(rank.events) else "", "main", True),)
    rank.facts = {"raised": Raised(error, "'dt'", stack, family, code), "failed_at": 5.0, "returncode": 1}


def both_send_first(name="Send"):
    ranks = ranks_of(2)
    for rank in ranks:
        rank.call(name, 1 - rank.rank)
        rank.call("Recv", 1 - rank.rank)
    return ranks


def exchange(sent, room):
    ranks = ranks_of(2)
    ranks[0].call("Send", 1, data=sent)
    ranks[1].call("Recv", 0, data=room)
    return ranks


def with_calls_lost(rank):
    """Go on as a long run does, whose record has lost some calls after those so far."""
    rank.add("sync", "cuda.synchronize", early=False)


def found_ignoring(rule, ranks, stop_reason):
    evidence = evidence_of(ranks, stop_reason)
    verdict = judge(replace(evidence, settings=replace(evidence.settings, ignore=(rule,))))
    return [(finding.cause, finding.ranks) for finding in verdict.findings if finding.severity == "error"]


class TestEndings:
    def test_a_script_has_finished_once_it_is_in_its_implicit_finalize(self):
        waiter, leaver = ranks = ranks_of(2)
        waiter.call("Recv", 1, state=IN_CALL)
        leaver.facts = {"returned": True, "returncode": None, "finalized": False}
        assert not is_hopeless(evidence_of(ranks)) and found(ranks, "deadline") == []  # its exit handlers may yet send
        leaver.add("lifetime", "Finalize", IN_CALL, where=None)
        assert is_hopeless(evidence_of(ranks))
        assert states(judge(evidence_of(ranks))) == ["waiting", "finished"]

    def test_the_record_says_who_aborted(self):
        ranks = ranks_of(2)
        ranks[0].call("Barrier", state=IN_CALL)
        ranks[1].add("lifetime", "Abort", IN_CALL)
        ranks[1].facts = {"abort_code": 7, "failed_at": 5.0}
        printed = "MPI_ABORT was invoked on rank 0 in communicator MPI COMMUNICATOR 3 SPLIT FROM 0\nwith errorcode 7."
        assert found(ranks, "failed", launcher_output=printed) == [("program-error", "error", [1], 1)]

    def test_a_crash_that_a_handler_turns_into_an_abort_is_a_crash(self):
        (rank,) = ranks = ranks_of(1)
        rank.add("lifetime", "Abort", IN_CALL)
        printed = "Abort(59) on node 0 (rank 0 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 59) - process 0"
        rank.facts = {"fault": Fault(5.0, 11, 0, ()), "failed_at": 5.0, "returncode": 59, "stderr": printed}
        verdict = judge(evidence_of(ranks, "failed"))
        assert verdict.outcome == "crash" and verdict.summary.startswith("Rank 0 crashed (SIGSEGV)")

    @pytest.mark.parametrize("printed", [OPEN_MPI_FATAL, MPICH_FATAL])
    def test_a_call_that_mpi_refuses_has_its_line(self, printed):
        ranks = ranks_of(2)
        ranks[0].call("Barrier", state=IN_CALL)
        ranks[1].add("opaque", "Cart_sub", IN_CALL)
        ranks[1].facts = {"stderr": printed, "returncode": 10, "failed_at": 5.0}
        assert found(ranks, "failed") == [("invalid-argument", "error", [1], 1)]
        assert judge(evidence_of(ranks, "failed")).summary.startswith("Rank 1 was aborted by MPI in Cart_sub.")

    @pytest.mark.parametrize("printed", [OPEN_MPI_FATAL, MPICH_FATAL])
    def test_an_abort_that_a_rank_only_passes_on_is_not_its_own(self, printed):
        (rank,) = ranks = ranks_of(1)
        rank.facts = {"stderr": printed, "returncode": 0}
        assert judge(evidence_of(ranks, "completed")).outcome == "ok"

    def test_a_crash_on_a_datatype_that_leads_out_of_memory_is_the_programs(self):
        (rank,) = ranks = ranks_of(1)
        rank.call("Send", 0, state=IN_CALL, data=buffer(2)._replace(span=2**47))
        rank.facts = {"fault": Fault(5.0, 11, None, ()), "failed_at": 5.0, "returncode": -11}
        assert found(ranks, "failed") == [("program-error", "error", [0], 1)]

    @pytest.mark.parametrize(("code", "words"), [(1, "integer division"), (7, "makes a NaN"), (6, "at address")])
    def test_an_arithmetic_fault_says_its_kind(self, code, words):
        (rank,) = ranks = ranks_of(1)
        rank.facts = {"fault": Fault(5.0, 8, 4096, (), code), "failed_at": 5.0, "returncode": -8}
        (finding,) = judge(evidence_of(ranks, "failed")).findings
        assert finding.cause == "program-error" and words in finding.evidence[0].text

    def test_a_note_explains_no_exception(self):
        (rank,) = ranks = ranks_of(1)
        rank.add("driver", "cuPointerGetAttribute", State.FAILED, detail="INVALID_VALUE", recv=buffer())
        raising(rank, "ValueError")
        verdict = judge(evidence_of(ranks, "failed"))
        assert [finding.cause for finding in verdict.findings] == ["program-error", "pointer-query-noise"]

    def test_what_ended_the_run_leads_the_summary_though_a_race_is_listed(self):
        (rank,) = ranks = ranks_of(1)
        raising(rank)
        earlier, later = (
            Access("Irecv", True, Where("solver.py", 2, "")),
            Access("Send", False, Where("solver.py", 3, "")),
        )
        rank.facts["races"] = (Race("request-race", True, "host", 64, earlier, later),)
        verdict = judge(evidence_of(ranks, "failed"))
        assert errors(verdict) == ["request-race", "program-error"]
        assert (
            verdict.summary.startswith("Rank 0 raised KeyError ('dt') at solver.py:9.") and "Irecv" in verdict.summary
        )

    def test_what_ended_the_run_cannot_be_ignored_for_the_sake_of_another_error(self):
        (rank,) = ranks = ranks_of(1)
        rank.call("Recv", 0, state=IN_CALL)
        rank.facts = {"misuses": (Misuse("Send was given the count -1", Where("solver.py", 4, ""), refused=False),)}
        assert found_ignoring("deadlock", ranks, "standstill") == [("invalid-argument", [0]), ("deadlock", [0])]

    def test_a_script_that_ran_out_of_input_is_told_how_to_give_some(self):
        (rank,) = ranks = ranks_of(1)
        raising(rank, "EOFError")
        assert "the setting stdin" in judge(evidence_of(ranks, "failed")).findings[0].advice[0].text

    def test_leaving_without_finalize(self):
        ranks = ranks_of(2)
        for rank in ranks:
            rank.add("lifetime", "Init")
        ranks[0].add("lifetime", "Finalize", IN_CALL)
        ranks[1].facts = {"finalized": False}
        assert is_hopeless(evidence_of(ranks))
        assert found(ranks, "standstill") == [("init-order", "error", [1], 1)]

    @pytest.mark.parametrize(
        ("caller", "words"),
        [
            ("/opt/lib/libhdf5.so.310(H5FD__mpio_truncate) [0x1]", "Barrier under HDF5"),
            ("/home/me/app(PetscBarrier) [0x1]", "Barrier under PETSc"),
            ("/home/me/app(monitor) [0x1]", "Barrier at"),
        ],
    )
    def test_the_library_through_which_a_rank_waits(self, caller, words):
        ranks = ranks_of(2)
        ranks[0].call("Barrier", state=IN_CALL)
        ranks[0].facts = {
            "native_stack": ("/lib/libmpi.so.40(MPI_Barrier) [0x1]", caller, "/lib/libpetsc.so(TSStep) [0x1]")
        }
        ranks[1].facts = {"returncode": None, "finalized": False}
        assert f"waiting in {words}" in judge(evidence_of(ranks, "deadline")).summary


class TestArguments:
    @pytest.mark.parametrize(("refused", "severity"), [(False, "error"), (True, "warning")])
    def test_one_that_the_program_survived(self, refused, severity):
        (rank,) = ranks = ranks_of(1)
        rank.facts = {"misuses": (Misuse("Send was given the count -1", Where("solver.py", 4, ""), refused),)}
        assert found(ranks) == [("invalid-argument", severity, [0], 4)]

    def test_one_that_was_raised_is_the_only_finding(self):
        (rank,) = ranks = ranks_of(1)
        rank.add("message", "Send", State.FAILED)
        raising(rank, "Exception", "mpi", "ERR_COUNT", line=1)
        rank.add("lifetime", "Finalize", where=None)
        rank.facts["misuses"] = (Misuse("Send was given the count -1", rank.events[0].where, refused=True),)
        assert found(ranks, "failed") == [("invalid-argument", "error", [0], 1)]


class TestTypes:
    @pytest.mark.parametrize(
        ("sent", "room"),
        [
            (buffer(4, "1 1:1:MPI_CHAR"), buffer(4, "1 1:1:MPI_SIGNED_CHAR")),
            (buffer(4, INTS), buffer(2, "1 1:8:MPI_2INT")),
            (buffer(16, "1 1:1:MPI_PACKED"), buffer(2)),
            (buffer(2), buffer(16, "1 1:1:MPI_BYTE")),
            (buffer(1, INTS), buffer(1, "1 1:4:MPI_INT 1:8:MPI_DOUBLE")),
            (buffer(10**9, INTS), buffer(1, "1 1000000000:4:MPI_INT32_T")),
        ],
    )
    def test_those_that_agree(self, sent, room):
        assert found(exchange(sent, room)) == []

    def test_the_element_at_which_derived_types_differ_is_named(self):
        ranks = exchange(buffer(1, "1 2:4:MPI_INT 1:4:MPI_FLOAT"), buffer(3, INTS))
        assert "element 2 is sent as float32 and read as int32" in judge(evidence_of(ranks, "completed")).summary

    def test_a_wildcard_that_mpi_aborted_is_paired(self):
        ranks = ranks_of(2)
        ranks[0].call("Send", 1, 3, data=buffer(8))
        ranks[1].call("Recv", ANY, ANY, IN_CALL, data=buffer(4))
        ranks[1].facts = {"stderr": MPICH_FATAL.replace("Invalid topology", "Message truncated")}
        verdict = judge(evidence_of(ranks, "failed"))
        assert errors(verdict) == ["message-mismatch"]
        assert verdict.summary.startswith("Rank 0 sent 8 float64 (64 B), but Recv on rank 1 expects 4 float64 (32 B).")

    def test_receives_after_a_cancelled_one_are_not_paired_by_their_count(self):
        sender, receiver = ranks = ranks_of(2)
        receiver.call("Irecv", 0, state=State.ABANDONED, data=buffer(1, INTS))
        for datatype in (INTS, FLOATS):
            sender.call("Send", 1, data=buffer(1, datatype))
            receiver.call("Irecv", 0, data=buffer(1, datatype))
        receiver.facts = {"channels": (Channel(receiver.world, NOBODY, 0, 0, 0, None, True),)}
        assert found(ranks) == []

    def test_nothing_is_paired_with_a_sender_that_went_around_the_recorder(self):
        sender, receiver = ranks = ranks_of(2)
        receiver.call("Recv", 0, data=buffer(1, INTS))
        sender.call("Send", 1)
        receiver.call("Recv", 0)
        assert found(ranks) == []

    def test_memory_orders_that_differ_are_a_warning(self):
        ranks = exchange(buffer(6, layout="F"), buffer(6, layout="C"))
        ranks[0].call("Bcast", data=buffer(6, layout="F"))
        ranks[1].call("Bcast", recv=buffer(6, layout="C"))
        assert found(ranks) == [("collective-mismatch", "warning", [0, 1], 2), ("message-mismatch", "warning", [1], 1)]


class TestCollectives:
    def test_each_side_of_a_mismatch_waits_for_the_other(self):
        ranks = ranks_of(3)
        for rank in ranks:
            rank.call("Barrier" if rank.rank else "Allreduce", state=IN_CALL)
        assert found(ranks, "standstill") == [("collective-mismatch", "error", [0], 1)]
        assert [wait.awaited for wait in judge(evidence_of(ranks)).waits] == [(1, 2), (0,), (0,)]

    def test_finalize_in_place_of_a_collective(self):
        ranks = ranks_of(3)
        for rank in ranks[:2]:
            rank.call("Allreduce", state=IN_CALL)
        ranks[2].add("lifetime", "Finalize", IN_CALL)
        assert found(ranks, "standstill") == [("collective-mismatch", "error", [2], 1)]

    def test_a_callback_of_finalize_may_still_enter_it(self):
        ranks = ranks_of(2)
        for rank in ranks:
            rank.add("lifetime", "Finalize", IN_CALL)
        ranks[0].call("Barrier", state=IN_CALL)
        assert not is_hopeless(evidence_of(ranks))

    @pytest.mark.parametrize(
        ("is_whole", "expected"), [(True, [("collective-mismatch", "error", [0], 1)]), (False, [])]
    )
    def test_one_that_returned_without_the_others_needs_their_whole_record(self, is_whole, expected):
        ranks = ranks_of(2)
        ranks[0].call("Bcast", data=buffer(1))
        ranks[1].add("lifetime", "Finalize", early=is_whole)
        assert found(ranks) == expected

    @pytest.mark.parametrize(
        ("last", "is_proven"),
        [({}, True), ({"early": True}, False), ({"has_request": True}, False), ({"number": -5000}, False)],
        ids=["recent", "among the first", "a request", "long ago"],
    )
    def test_or_that_no_call_after_their_last_collective_is_lost(self, last, is_proven):
        root, other = ranks = ranks_of(2)
        root.call("Barrier")
        root.call("Bcast", data=buffer(1))
        other.call("Barrier", **{"early": False, **last})
        other.add("lifetime", "Finalize", early=False)
        assert found(ranks) == ([("collective-mismatch", "error", [0], 2)] if is_proven else [])

    def test_a_rank_whose_call_may_be_lost_is_not_blamed_while_another_is_awaited(self):
        root, long_gone, stuck = ranks = ranks_of(3)
        root.call("Gatherv", state=IN_CALL, root=0)
        with_calls_lost(long_gone)
        stuck.call("Recv", 0, state=IN_CALL)
        assert found(ranks, "standstill") == [("deadlock", "error", [0, 2], 1)]

    @pytest.mark.parametrize(
        ("size", "root", "confidence"), [(2, 0, "certain"), (3, 0, "likely"), (3, NOBODY, "certain")]
    )
    def test_it_is_blamed_if_no_other_is(self, size, root, confidence):
        waiter, *others = ranks = ranks_of(size)
        waiter.call("Barrier" if root == NOBODY else "Gatherv", state=IN_CALL, root=root)
        for other in others:
            with_calls_lost(other)
        (finding,) = judge(evidence_of(ranks)).findings
        assert (finding.cause, finding.confidence) == ("collective-mismatch", confidence)

    @pytest.mark.parametrize(
        ("operator", "is_whole", "is_stuck"), [("", False, False), ("", True, True), ("SUM", False, True)]
    )
    def test_the_programs_own_operator_may_only_be_slow(self, operator, is_whole, is_stuck):
        root, other = ranks = ranks_of(2)
        root.call("Reduce", state=IN_CALL, data=buffer(1), root=0, detail=operator)
        other.add("lifetime", "Finalize", IN_CALL, early=is_whole)
        assert is_hopeless(evidence_of(ranks)) == is_stuck

    @pytest.mark.parametrize(
        ("digest", "datatype", "aspect"),
        [(2**64 - 5, INTS, None), (1, INTS, "amounts"), (2**64 - 5, FLOATS, "datatypes")],
    )
    def test_uneven_amounts(self, digest, datatype, aspect):
        root, other = ranks = ranks_of(2)
        whole = buffer(5, INTS, uneven=True)._replace(items=0)
        root.call("Gatherv", data=buffer(2, INTS, uneven=True), recv=whole, root=0, digest=5)
        other.call("Gatherv", data=buffer(3, datatype, uneven=True), root=0, digest=digest)
        verdict = judge(evidence_of(ranks, "completed"))
        assert f"different {aspect}" in verdict.summary if aspect else verdict.findings == []


class TestDeadlocks:
    def test_the_stuck_leg_of_a_sendrecv_outranks_the_collective(self):
        ranks = ranks_of(4)
        for rank in ranks:
            sent = rank.sending((rank.rank + 1) % 4, 8 if rank.rank == 1 else 7, buffer(4))
            legs = {"send": sent, "recv": rank.receiving((rank.rank - 1) % 4, 7, buffer(4))}
            rank.add("message", "Sendrecv", IN_CALL if rank.rank == 2 else State.DONE, **legs)
            if rank.rank != 2:
                rank.call("Allreduce", state=IN_CALL)
        verdict = judge(evidence_of(ranks))
        assert found(ranks, "standstill") == [("deadlock", "error", [1, 2], 1)]
        assert "from rank 1 with tag 7. What rank 1 sent to it at solver.py:1 has tag 8." in verdict.summary
        assert verdict.ranks[2].call.summary == "Sendrecv, receiving into a 32 B host buffer from rank 1"

    @pytest.mark.parametrize(
        ("answer", "is_stuck"),
        [(buffer(3000), True), (buffer(1 << 27), False), (buffer()._replace(span=1 << 30), False)],
        ids=["small", "huge", "with gaps"],
    )
    def test_a_small_send_holds_up_a_wait_unless_its_other_messages_may_be_slow(self, answer, is_stuck):
        first, second = ranks = ranks_of(2)
        wrong_tag = first.call("Irecv", 1, 1, PENDING, buffer(3000))
        first.wait(wrong_tag, first.call("Isend", 1, 0, PENDING, answer), state=IN_CALL)
        unreceived = second.call("Isend", 0, 0, PENDING, buffer(3000))
        second.wait(unreceived, second.call("Irecv", 0, 0, PENDING, answer), state=IN_CALL)
        assert is_hopeless(evidence_of(ranks)) == is_stuck
        assert found(ranks, "deadline") == ([("deadlock", "error", [0, 1], 3)] if is_stuck else [])

    @pytest.mark.parametrize(("items", "is_stuck"), [(1, True), (1 << 27, False)])
    def test_so_does_a_receive_whose_message_may_have_come_uncounted(self, items, is_stuck):
        receiver, sender = ranks = ranks_of(2)
        sender.call("Isend", 0, 2, PENDING, buffer(items))
        requests = [receiver.call("Irecv", 1, tag, PENDING, buffer(items), start=2.0) for tag in (1, 2)]
        receiver.wait(*requests, state=IN_CALL)
        receiver.facts = {"channels": (Channel(receiver.world, NOBODY, 0, 0, 0, None, True),)}
        assert is_hopeless(evidence_of(ranks)) == is_stuck

    def test_a_rank_that_takes_any_source_only_waits_for_the_circle(self):
        manager, *workers = ranks = ranks_of(3)
        manager.call("Recv", ANY, state=IN_CALL)
        for worker in workers:
            worker.call("Recv", 3 - worker.rank, state=IN_CALL)
        assert found(ranks, "standstill") == [("deadlock", "error", [1, 2], 1)]

    @pytest.mark.parametrize(
        ("source", "why"),
        [(None, "rank 0 finished without answering"), (1, "ranks 0-2 wait for each"), (ANY, "ranks 0-2 wait for each")],
    )
    def test_workers_that_take_any_source_wait_for_their_manager(self, source, why):
        manager, *workers = ranks = ranks_of(3)
        if source is not None:
            manager.call("Recv", source, state=IN_CALL)
        for worker in workers:
            worker.call("Recv", ANY, state=IN_CALL)
        assert judge(evidence_of(ranks)).summary.startswith(f"Deadlock: {why}")

    def test_a_message_that_has_left_the_record_still_counts(self):
        ranks = ranks_of(2)
        ranks[0].sending(1, 0)
        ranks[1].call("Recv", 0, state=IN_CALL)
        assert not is_hopeless(evidence_of(ranks))

    def test_a_message_that_an_earlier_wildcard_takes_does_not(self):
        ranks = ranks_of(2)
        ranks[0].call("Send", 1)
        ranks[1].call("Irecv", ANY, state=PENDING)
        ranks[1].call("Recv", 0, state=IN_CALL)
        assert found(ranks, "standstill")[0] == ("deadlock", "error", [1], 2)

    @pytest.mark.parametrize(
        ("began", "last_poll", "is_sent", "is_stuck"),
        [(1.0, 10.0, False, True), (9.5, 10.0, False, False), (1.0, 8.0, False, False), (1.0, 10.0, True, False)],
    )
    def test_a_polling_loop(self, began, last_poll, is_sent, is_stuck):
        ranks = ranks_of(2)
        for rank in ranks:
            if is_sent:
                rank.call("Bsend", 1 - rank.rank)
            rank.wait(rank.call("Irecv", 1 - rank.rank, state=PENDING), name="Test", start=began, end=last_poll)
            rank.facts = {"returncode": None, "finalized": False, "seen_at": 10.0}
        findings = judge(evidence_of(ranks, "deadline")).findings
        assert [(f.cause, f.confidence, f.where.line) for f in findings] == (
            [("deadlock", "likely", 2)] if is_stuck else []
        )
        assert not is_hopeless(evidence_of(ranks))

    @pytest.mark.parametrize(("tag", "is_stuck"), [(1, False), (3, True)])
    def test_every_thread_must_be_stuck(self, tag, is_stuck):
        threaded, other = ranks = ranks_of(2)
        for thread in (1, 2):
            room = buffer()._replace(peer=1, tag=thread, order=UNORDERED)
            threaded.add("message", "Recv", IN_CALL, recv=room, thread=thread)
        threaded.facts = {"channels": (Channel(threaded.world, NOBODY, 0, 0, 0, None, True),)}
        other.call("Send", 0, tag, IN_CALL)
        assert is_hopeless(evidence_of(ranks)) == is_stuck
        assert [wait.rank for wait in judge(evidence_of(ranks)).waits] == ([0, 0, 1] if is_stuck else [])


class TestLatentDeadlocks:
    def test_both_send_first(self):
        assert found(both_send_first()) == [("latent-deadlock", "warning", [0, 1], 1)]
        assert found(both_send_first("Bsend")) == []

    def test_a_broadcast_that_returned_early(self):
        root, other = ranks = ranks_of(2)
        root.call("Bcast")
        root.call("Send", 1)
        other.call("Recv", 0)
        other.call("Bcast")
        assert found(ranks) == [("latent-deadlock", "warning", [0, 1], 1)]

    def test_a_wildcard_might_have_met_the_messages_in_another_order(self):
        ranks = ranks_of(3)
        ranks[1].call("Send", 0)
        ranks[1].call("Send", 2)
        ranks[2].call("Recv", 1)
        ranks[2].call("Send", 0)
        for source in (2, 1):
            ranks[0].call("Recv", source)
        assert found(ranks) == [("latent-deadlock", "warning", [0, 1, 2], 1)]
        ranks[0].events = [event._replace(recv=event.recv._replace(any_source=True)) for event in ranks[0].events]
        assert found(ranks) == []

    @pytest.mark.parametrize("doubt", [{"category": "poll", "name": "Test"}, {"thread": 2}])
    def test_a_rank_in_doubt_counts_as_able_to_go_on(self, doubt):
        ranks = both_send_first()
        ranks[0].add(**{"category": "wait", "name": "Wait", **doubt})
        assert found(ranks) == []

    def test_only_the_unbroken_start_of_a_record_is_replayed(self):
        ranks = both_send_first()
        ranks[0].events = [event._replace(early=False) for event in ranks[0].events]
        assert found(ranks) == []


def sighting(call, line, value, received, peer=NOBODY, operation=""):
    site = DataSite(call, Where("solver.py", line, ""))
    return Sighting(site, 1, line, received, value, 0, False, "MPI_DOUBLE", "host", peer, operation, False)


class TestValuesBesideADeliberateOne:
    def culprits(self, of_rank_0, of_rank_1):
        """Rank 0 first sends an infinity on purpose, which rank 1 receives on another line."""
        ranks = ranks_of(2)
        ranks[0].facts = {"sightings": (sighting("Send", 1, "inf", False, 1), *of_rank_0)}
        ranks[1].facts = {"sightings": (sighting("Recv", 2, "inf", True, 0), *of_rank_1)}
        return [ranks for _, ranks in found_ignoring("non-finite-data@solver.py:1", ranks, "completed")]

    def test_its_arrival_is_set_aside_too(self):
        assert self.culprits([], []) == []

    def test_a_sum_that_overflows_is_not(self):
        overflow = sighting("Allreduce", 3, "inf", True, operation="SUM")
        assert self.culprits([overflow], [overflow]) == [[0, 1]]

    def test_a_rank_that_passes_on_a_nan_from_a_collective_is_no_culprit(self):
        made, arrived = (sighting("Allreduce", 3, "nan", received, operation="SUM") for received in (False, True))
        assert self.culprits([arrived, sighting("Send", 4, "nan", False, 1)], [made, arrived]) == [[1]]


class TestLeftovers:
    def test_a_request_and_a_message(self):
        sender, receiver = ranks = ranks_of(2)
        sender.call("Isend", 1, 1, PENDING)
        sender.call("Send", 1, 2)
        receiver.call("Recv", 0, 1)
        assert found(ranks) == [("unfinished-communication", "warning", [0], line) for line in (1, 2)]
        raising(receiver)
        assert found(ranks, "failed") == [("program-error", "error", [1], 9)]

    def test_a_freed_request_is_finished_with(self):
        ranks = ranks_of(2)
        ranks[0].call("Isend", 1, state=State.ABANDONED)
        ranks[1].call("Recv", 0)
        assert found(ranks) == []

    def test_leaked_handles_are_one_note(self):
        ranks = ranks_of(2)
        for rank in ranks:
            rank.facts = {"leaks": (Leak("communicator", 2, Where("solver.py", 3, "")), Leak("datatype", 1, None))}
        evidence = evidence_of(ranks, "completed")
        (note,) = judge(evidence).findings
        assert (note.severity, note.summary) == (
            "note",
            "Ranks 0 and 1 left 2 communicators and 1 datatype unfreed at Finalize.",
        )
