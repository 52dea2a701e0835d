"""GOAL schedules."""

import pytest
from trace_files import goal, notes, took, traced

from gpuvec import InputError
from gpuvec.fabric.formats import operations

HOP = 3  # microseconds until a short message within a leaf is received


def test_irequires_waits_for_a_beginning(tmp_path):
    def length(how):
        first = f"a: calc 10000; b: calc 50000; b requires a; s: send 1b to 1; s {how} b"
        return took(goal(tmp_path, first, "r: recv 1b from 0; c: calc 100000; c requires r"))

    assert (length("irequires"), length("requires")) == (10 + HOP + 100, 60 + HOP + 100)


def test_a_calc_begins_when_its_cpu_is_free(tmp_path):
    schedule = "calc 10000; b: calc 5000; c: calc 20000 cpu 1; c irequires b"
    assert took(goal(tmp_path, schedule)) == 30


def test_irequires_a_receive_waits_only_until_it_is_posted(tmp_path):
    first = "a: calc 9000; r: recv 1b from 1; r requires a; s: send 1b to 1; s irequires r"
    second = "r: recv 1b from 0; s: send 1b to 0; s requires r"
    assert took(goal(tmp_path, first, second)) == pytest.approx(9 + HOP + 4, abs=0.1)


def test_messages_match_by_tag_and_then_in_order(tmp_path):
    def length(tag):
        first = f"send 1b to 1 tag {tag}; a: calc 50000; s: send 1b to 1 tag 7; s requires a"
        second = f"r: recv 1b from 0 tag 7; recv 1b from 0 tag {tag}; c: calc 99000; c requires r"
        return took(goal(tmp_path, first, second))

    assert (length(7), length(8)) == (HOP + 99, 50 + HOP + 99)


def test_wildcards_take_the_first_to_be_sent(tmp_path):
    late, early = "a: calc 50000; s: send 1b to 2 tag 1; s requires a", "send 1b to 2 tag 2"
    last = "r: recv 1b from -1 tag -1; recv 1b from 0 tag -1; c: calc 99000; c requires r"
    assert took(path := goal(tmp_path, late, early, last)) == HOP + 99
    assert "line 11: a receive from any rank is matched before the run" in notes(path)


def test_a_message_to_itself_only_orders(tmp_path):
    ordered = "a: calc 4000; s: send 9b to 0; s requires a; r: recv 9b from 0"
    assert took(goal(tmp_path, f"{ordered}; b: calc 5000 cpu 1; b requires r")) == 9


def test_comments_case_and_options(tmp_path):
    plain = took(goal(tmp_path, "send 9000b to 1", "recv 9000b from 0"))
    (path := tmp_path / "schedule").write_text(
        "// by hand\n/* two\n lines */ RANK 1\n{ recv 8000 B from 0 tag 0 }\n"
        "rank 0{\n\tl1:SEND 9000b to 1 tag 0 cpu 2 nic 1 // out\n}"
    )
    assert took(path) == plain
    assert "line 6: 'nic' is not modelled" in notes(path)
    assert "line 4: a receive is smaller than its send" in notes(path)


@pytest.mark.parametrize(
    ("ranks", "said"),
    [
        (["send 1b to 1 tag 4", ""], "line 3: this send from rank 0 to rank 1, with tag 4, has no"),
        (["", "recv 1b from 0"], "line 6: this receive from rank 0 to rank 1, .* has no send"),
        (["send 1b to 1 tag 1", "recv 1b from 0 tag 2"], "line 3: this send .* no receive"),
        (["send 1b to 2", ""], "line 3: there is no rank 2; use 0 to 1"),
        (["a: calc 1; a requires a"], "line 3: a cycle, as this waits for this again"),
        (
            [f"r: recv 1b from {x}; s: send 1b to {x}; s requires r" for x in (1, 0)],
            r"line 3: a cycle, .*line 9\), .*line 8\), .*line 4\), which waits for this again",
        ),
        (["a: calc 1; a requires b"], "line 4: this rank has no label 'b'"),
        (["a: calc 1; a: calc 2"], "line 4: the label 'a' is on line 3 too"),
        (["a: put 1b to 0"], "line 3: 'a: put 1b to 0' is not understood"),
        (["send 1b from 0"], "line 3: .* is not understood"),
        (["calc 1.5"], "line 3: .* with whole numbers"),
        (["calc 3600000000001"], "line 3: .* ns, and the limit is 1h"),
        (["/* calc 1"], "line 3: this comment never ends"),
    ],
)
def test_a_fault_is_named_with_its_line(ranks, said, tmp_path):
    with pytest.raises(InputError, match=rf"job\.goal, {said}"):
        traced(goal(tmp_path, *ranks))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("num_ranks 3\nrank 0 {\n}\nrank 2 {\n}", "rank 1 of 3 is missing"),
        ("num_ranks 1\nrank 0 {\ncalc 5\n", "line 3: the block of rank 0, from line 2, has no '}'"),
        ("num_ranks 1\nrank 1 {\n}", "line 2: rank 1 is not below num_ranks"),
        ("rank 0 {}\nrank 0 {}", "line 2: rank 0 has a block on line 1 too"),
        ("", "it has no block"),
    ],
)
def test_blocks_that_are_missing_or_cut_off(text, said, tmp_path):
    (path := tmp_path / "job.goal").write_text(text)
    with pytest.raises(InputError, match=said):
        traced(path)


@pytest.mark.parametrize("what", ["OPERATIONS", "DEPENDENCIES"])
def test_limits(what, monkeypatch, tmp_path):
    monkeypatch.setattr(operations, f"MAX_{what}", 1)
    with pytest.raises(InputError, match=f"{what.lower()} or more, and the limit is 1;"):
        traced(goal(tmp_path, "a: calc 1; b: calc 1; b requires a; b irequires a"))


def test_a_comment_may_come_first_whatever_the_files_name(tmp_path):
    text = goal(tmp_path, "calc 5000").read_text()
    (path := tmp_path / "schedule.txt").write_text(f"# one rank\n\n# alone\n{text}")
    assert took(path) == 5


def test_a_compiled_schedule_is_refused_with_its_remedy(tmp_path):
    (path := tmp_path / "schedule.bin").write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match="the text that txt2bin reads"):
        traced(path)
