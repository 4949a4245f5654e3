"""The checks of MPI calls against brute-force models, on seeded random programs and datatypes."""

import itertools
import random

import pytest
from support.synthetic import buffer, evidence_of, ranks_of, stuck_ring

from gpumpi_lab.diagnosis.live.endings import endings_of
from gpumpi_lab.diagnosis.live.mpi.channels import Channels
from gpumpi_lab.diagnosis.live.mpi.matching import matches
from gpumpi_lab.diagnosis.live.verdict import is_hopeless, judge
from gpumpi_lab.model.events import ANY, State

SEEDS = range(8)
BASIC_TYPES = {"MPI_INT": 4, "MPI_FLOAT": 4, "MPI_DOUBLE": 8}


@pytest.mark.parametrize("seed", SEEDS)
def test_pairs_are_those_that_every_arrival_order_gives(seed):
    chance = random.Random(seed)
    for _ in range(100):
        ranks = ranks_of(3)
        sends = [(chance.choice((1, 2)), chance.randrange(2)) for _ in range(chance.randint(1, 5))]
        wildcards = chance.choice(([], ["tag"], ["tag", "source"]))
        posted = [
            tuple(
                ANY if kind in wildcards and chance.random() < 0.4 else value
                for kind, value in zip(("source", "tag"), send, strict=True)
            )
            for send in chance.sample(sends, len(sends))
        ]
        messages = []
        for sender, tag in sends:
            ranks[sender].call("Isend", 0, tag)
            messages.append((sender, len(ranks[sender].events), tag))
        for source, tag in posted:
            ranks[0].call("Irecv", source, tag, State.PENDING)
        outcomes = []
        for arrivals in itertools.permutations(messages):
            if all(a[1] < b[1] for a, b in itertools.combinations(arrivals, 2) if a[0] == b[0]):  # no overtaking
                waiting, pairs = dict(enumerate(posted, 1)), set()
                for sender, number, tag in arrivals:
                    fits = (n for n, (s, t) in waiting.items() if s in (ANY, sender) and t in (ANY, tag))
                    if receive := next(fits, None):
                        pairs.add((sender, number, receive))
                        del waiting[receive]
                outcomes.append(pairs)
        endings = endings_of(evidence_of(ranks).ranks)
        found = {(m.sender, m.send.number, m.receive.number) for m in matches(endings, Channels(endings))}
        assert all(found <= pairs for pairs in outcomes)
        if "source" not in wildcards and len(outcomes[0]) == len(sends):
            assert found == outcomes[0]


def possible_steps(heads):
    for rank, (name, peer, tag) in heads.items():
        if name == "Ssend" and peer != rank and heads.get(peer) == ("Recv", rank, tag):
            yield [rank, peer]
    if len(heads) == 3 and all(name == "Barrier" for name, _, _ in heads.values()):
        yield list(heads)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_deadlock_is_found_exactly_when_no_step_is_possible(seed):
    chance, deadlocks = random.Random(seed), 0
    for _ in range(100):
        programs = [[], [], []]
        for _ in range(chance.randint(1, 8)):
            sender, receiver, tag = *chance.sample(range(3), 2), chance.randrange(2)
            programs[sender].append(("Ssend", receiver, tag))
            programs[receiver].append(("Recv", sender, tag))
            for program in programs * (chance.random() < 0.2):
                program.append(("Barrier", 0, 0))
        if spoilt := chance.choice(programs):
            spoilt.insert(chance.randrange(len(spoilt)), spoilt.pop())
        done = [0, 0, 0]
        for _ in range(chance.choice((2, 99))):  # stopping early leaves ranks that wait but can go on
            heads = {rank: programs[rank][n] for rank, n in enumerate(done) if n < len(programs[rank])}
            for rank in next(possible_steps(heads), []):
                done[rank] += 1
        heads = {rank: programs[rank][n] for rank, n in enumerate(done) if n < len(programs[rank])}
        ranks = ranks_of(3)
        for rank, program, count in zip(ranks, programs, done, strict=True):
            for n, call in enumerate(program[: count + 1]):
                rank.call(*call, state=State.DONE if n < count else State.IN_CALL)
        stuck = bool(heads) and not any(possible_steps(heads))
        assert is_hopeless(evidence_of(ranks)) == stuck, programs
        deadlocks += stuck
    assert deadlocks > 5


def random_programs(chance):
    """Return three ranks' calls, in which every send has a receive and every rank enters every collective."""
    programs = [[], [], []]
    for request in range(chance.randint(2, 6)):
        sender, receiver, tag = chance.randrange(3), chance.randrange(3), chance.randrange(2)
        send, receive = chance.choice(("Send", "Send", "Isend", "Bsend")), chance.choice(("Recv", "Irecv"))
        for rank, call in ((sender, (send, receiver, tag)), (receiver, (receive, sender, tag))):
            program = programs[rank]
            position = chance.randint(max(len(program) - 2, 0), len(program))
            program.insert(position, (*call, (request, call[0])))
            if call[0].startswith("I"):
                program.insert(chance.randint(position + 1, len(program)), ("Wait", 0, 0, (request, call[0])))
        for program in programs * (chance.random() < 0.15):
            program.append(("Barrier", 0, 0, None))
    return programs


def finishes(programs, buffered):
    """Run the programs by trying every rank again and again, and return whether all reach their ends."""

    def begun(rank, wanted, upto):
        return sum(wanted(*call[:3]) for call in programs[rank][: upto + 1])

    def is_complete(rank, position):
        name, peer, tag, request = programs[rank][position]
        if name == "Wait":
            return is_complete(rank, [call[3] for call in programs[rank]].index(request))
        if name == "Barrier":
            reached = [begun(other, lambda n, *_: n == "Barrier", done[other]) for other in range(3)]
            return min(reached) >= reached[rank]
        sends = name.endswith(("Send", "send"))
        if sends and (buffered or name == "Bsend"):
            return True
        own, others = ("end", "ecv") if sends else ("ecv", "end")
        number = begun(rank, lambda n, p, t: n.endswith(own) and (p, t) == (peer, tag), position)
        return begun(peer, lambda n, p, t: n.endswith(others) and (p, t) == (rank, tag), done[peer]) >= number

    def can_return(rank):
        return programs[rank][done[rank]][0].startswith("I") or is_complete(rank, done[rank])

    done = [0, 0, 0]
    while movable := [rank for rank in range(3) if done[rank] < len(programs[rank]) and can_return(rank)]:
        done[movable[0]] += 1
    return done == list(map(len, programs))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_latent_deadlock_is_found_exactly_when_the_program_needs_buffering(seed):
    chance, answers = random.Random(seed), []
    for programs in (random_programs(chance) for _ in range(100)):
        if not finishes(programs, buffered=True):
            continue
        ranks = ranks_of(3)
        for rank, program in zip(ranks, programs, strict=True):
            numbers = {}
            for name, peer, tag, request in program:
                if name == "Wait":
                    rank.wait(numbers[request])
                else:
                    numbers[request] = rank.call(name, peer, tag)
        answers.append(finishes(programs, buffered=False))
        causes = [finding.cause for finding in judge(evidence_of(ranks, "completed")).findings]
        assert causes == ([] if answers[-1] else ["latent-deadlock"]), programs
    assert min(answers.count(True), answers.count(False)) > 5


def random_data(chance, names):
    """Return a buffer of a random datatype, and the names of all its basic elements."""
    runs = [(chance.randint(1, 3), chance.choice(names)) for _ in range(chance.randint(1, 3))]
    repeats, items = chance.randint(1, 2), chance.randint(1, 3)
    datatype = " ".join([str(repeats), *(f"{length}:{BASIC_TYPES[name]}:{name}" for length, name in runs)])
    return buffer(items, datatype), [name for length, name in runs for _ in range(length)] * repeats * items


@pytest.mark.parametrize("seed", SEEDS)
def test_a_message_must_be_a_prefix_of_its_receive_and_a_collectives_types_equal(seed):
    chance, prefixes, equals = random.Random(seed), 0, 0
    for _ in range(150):
        names = chance.sample(list(BASIC_TYPES), chance.randint(1, 2))
        (sent, sent_elements), (room, room_elements) = random_data(chance, names), random_data(chance, names)
        ranks = ranks_of(2)
        ranks[0].call("Send", 1, data=sent)
        ranks[1].call("Recv", 0, data=room)
        ranks[0].call("Bcast", data=sent)
        ranks[1].call("Bcast", recv=room)
        causes = {finding.cause for finding in judge(evidence_of(ranks, "completed")).findings}
        is_prefix = sent_elements == room_elements[: len(sent_elements)]
        assert ("message-mismatch" not in causes) == is_prefix, (sent, room)
        assert ("collective-mismatch" not in causes) == (sent_elements == room_elements), (sent, room)
        prefixes, equals = prefixes + is_prefix, equals + (sent_elements == room_elements)
    assert prefixes > 20 and equals > 0


def test_a_thousand_ranks():
    verdict = judge(stuck_ring(1024, 3))
    (finding,) = verdict.findings
    assert (finding.cause, finding.ranks) == ("deadlock", [0, 7])
    assert len(verdict.waits) == 1024 and len({step.rank for step in verdict.timeline}) == 8
