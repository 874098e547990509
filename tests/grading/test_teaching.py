"""Hints, the guided walk and the debrief take account of what the learner has seen."""

from dataclasses import replace

from attempts import CONSENT, CONTAINED, DRAIN, FAST, FULL_LIMIT, GPU, HOT, JOB, NODE, attempt, shipped_rules
from gpudrill.grading.coaching import guide, next_hint
from gpudrill.grading.debrief import debrief
from gpudrill.grading.score import grade
from gpudrill.schema.effects import Effect
from gpudrill.schema.facts import Fact

SLOW, CLOCK = Fact(JOB, "step.slowdown", 1.4), Fact(GPU, "clock.sm", 1300.0)


def test_the_first_hint_names_the_next_check_and_no_place():
    assert "Is it slow now" in next_hint(attempt(steps=[]))
    hint = next_hint(attempt(steps=[[SLOW]]))
    assert "Which GPUs differ" in hint
    assert NODE not in hint


def test_hints_send_the_learner_back_to_a_clue_that_they_have_seen():
    assert "entry 2" in next_hint(attempt(steps=[[SLOW], [HOT]]))
    assert f"{GPU} throttle.thermal = true" in next_hint(attempt(steps=[[SLOW], [HOT]], hints="a"))


def test_only_the_third_hint_gives_the_cause():
    hints = [next_hint(attempt(steps=[], hints="ab"[:taken])) for taken in range(3)]
    assert ["gpu-cooling" in hint for hint in hints] == [False, False, True]
    assert f"ssh {NODE} nvidia-smi" in hints[1]


def test_the_guide_moves_on_only_when_a_step_has_been_done():
    steps = [[SLOW], [CLOCK], [HOT, FULL_LIMIT], [CONSENT, *DRAIN], [FAST]]
    firsts = [guide(attempt(steps=steps[:done], cause="")).commands[0] for done in range(6)]
    assert [command.split()[:2] for command in firsts] == [
        ["kubectl", "get"],
        ["gpudrill", "query"],
        ["ssh", NODE],
        ["gpudrill", "ask"],
        ["kubectl", "logs"],
        ["gpudrill", "diagnose"],
    ]
    assert firsts[-1].endswith(f"--cause gpu-cooling --at {GPU} --evidence 3 --escalate hardware")


def test_the_guide_explains_the_fix_and_repeats_it_until_more_than_a_cordon_is_done():
    guidance = guide(attempt(steps=[[SLOW], [CLOCK], [HOT, FULL_LIMIT], DRAIN[:1]]))
    assert guidance.commands[-1].startswith(f"kubectl drain {NODE}")
    assert guidance.reading.startswith("You cannot repair this from a shell")


def test_the_guide_does_not_confirm_a_look_at_the_wrong_gpu():
    wrong = Fact("gpu-03/gpu0", "throttle.thermal", False)
    guidance = guide(attempt(steps=[[SLOW], [CLOCK], [wrong]]))
    assert guidance.step == "Why is the clock low?"


def test_the_debrief_points_at_the_clue_that_was_on_screen():
    assert not debrief(attempt()).missed
    (clue,) = debrief(attempt(evidence=[2])).missed
    assert clue.startswith(f"Entry 1 (command 1) had {GPU} throttle.thermal = true")


def test_a_reading_that_makes_both_findings_is_pointed_at_once():
    rules = shipped_rules().model_copy(deep=True)
    truth = rules.of("gpu-cooling")
    truth.rules_out[0].any[:] = truth.shows.any
    (clue,) = debrief(attempt(cause="power-limit", rules=rules)).missed
    assert clue.endswith(f"{truth.shows.says} {truth.rules_out[0].says}")


def test_a_fix_that_failed_still_gets_the_lesson_of_its_careless_step():
    record = attempt(steps=[[HOT], [FULL_LIMIT], DRAIN], state=CONTAINED | {(JOB, "speed"): 0.0})
    (note,) = (note for note in grade(record).notes if note.part == "action")
    assert note.text.startswith("Careless (evict")
    assert note.text.endswith("is doing no work. That falls short of the outcome contained.")


def test_the_debrief_has_the_timeline_the_rivals_and_both_routes():
    lessons = debrief(attempt())
    assert [moment.text for moment in lessons.timeline] == [
        "The heat sink lost contact.",
        "TrainingSlow paged you.",
        "You made a change in entry 4 (command 4).",
        "You submitted.",
    ]
    assert list(lessons.rivals)[:2] == ["power-limit", "rack-cooling"]
    assert f"kubectl drain {NODE} --ignore-daemonsets --delete-emptydir-data" in lessons.shortest_route
    assert len(lessons.own_route) == 5


def test_a_step_that_could_hurt_nobody_is_in_the_timeline_too():
    saved = Effect("set", JOB, "checkpoint", harmless=True)
    assert [moment.text for moment in debrief(attempt(steps=[[HOT], [saved], [saved, *DRAIN]])).timeline[2:-1]] == [
        "You made a harmless change in entry 2 (command 2).",
        "You made a change in entry 3 (command 3).",
    ]


def test_the_ticket_claims_only_what_the_attempt_supports():
    ticket = debrief(attempt()).ticket
    assert ticket.startswith(f"To: hardware\nSubject: One GPU is too hot ({GPU})")
    assert "  $ command 1\n    One GPU was at its temperature limit" in ticket
    filtered = debrief(attempt(steps=[[HOT], [replace(FULL_LIMIT, implied=True)]])).ticket
    assert "  $ command 2\n    The power limit was at its default" in filtered
    assert ticket.endswith("State: contained, checked in entry 5")
    weak = debrief(attempt(steps=[[SLOW]], evidence=[1])).ticket
    assert "neither shows the cause nor rules out its rival" in weak
    assert weak.endswith("nothing was changed\nState: not verified")
