"""Exercise checkers with missing, correct and wrong answers, and grading with nbgrader."""

import contextlib
import csv
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import clspec
from attempts import ATTEMPTS
from clspec.course import lesson7
from clspec.jupyter import lab
from lessons import LESSONS, ROOT, filter_code_cells, has_tag, read_cells, read_exercises

parametrize_exercises = pytest.mark.parametrize(
    ("path", "exercise"),
    [
        pytest.param(
            path,
            exercise,
            id=f"{path.stem}-{exercise.name}",
            marks=[pytest.mark.sycl] if path.parent.name == "sycl" else [],
        )
        for path in LESSONS
        for exercise in read_exercises(path)
    ],
)


@functools.cache
def load_namespace(path):
    """Return the globals that an answer may use: from the first cell and those tagged "given"."""
    namespace = {"__name__": "notebook"}
    first, *rest = filter_code_cells(read_cells(path))
    with contextlib.chdir(path.parent):  # The SYCL build cache is keyed by this directory.
        for cell in [first, *(cell for cell in rest if has_tag(cell, "given"))]:
            exec(cell.source, namespace)
    return namespace


def grade_attempt(path, exercise, attempt):
    if isinstance(attempt, tuple):
        edits = attempt
        attempt = exercise.answer
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in attempt
            attempt = attempt.replace(old, new)
    namespace = dict(load_namespace(path))
    exec(attempt, namespace)
    return eval(exercise.check, namespace)


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_lesson_has_three_or_four_exercises_with_attempts(path):
    names = [exercise.name for exercise in read_exercises(path)]
    assert len(names) in (3, 4)
    assert list(ATTEMPTS[path.stem]) == names
    assert all(len(attempts) >= 4 for attempts in ATTEMPTS[path.stem].values())


@pytest.mark.slow
@parametrize_exercises
def test_model_answer_is_accepted_on_every_driver(path, exercise):
    assert grade_attempt(path, exercise, exercise.starter).state == "not tried yet"
    grade = grade_attempt(path, exercise, exercise.answer)
    assert grade.state == "right", grade


@pytest.mark.slow
@parametrize_exercises
def test_alternative_answer_is_accepted_and_wrong_answers_are_explained(
    path, exercise, fast_device, monkeypatch
):
    load_namespace(path)
    monkeypatch.setattr(clspec, "devices", lambda: [fast_device])
    monkeypatch.setattr(clspec, "device", lambda: fast_device)
    correct_attempt, *wrong_attempts = ATTEMPTS[path.stem][exercise.name]
    grade = grade_attempt(path, exercise, correct_attempt)
    assert grade.state == "right", grade
    for attempt, fragment in wrong_attempts:
        grade = grade_attempt(path, exercise, attempt)
        assert grade.state == "wrong", (attempt, grade)
        assert grade.expected and grade.actual and grade.expected != grade.actual, grade
        text = f"{grade.message}\nexpected={grade.expected}\nactual={grade.actual}\n"
        assert fragment in text, (attempt, grade)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "driver", "kind", "cause", "fragment"),
    [
        ("A", "oclgrind", "race", "race", "mirror = x[63 - i]"),
        ("B", "pocl-7", "disagrees", "driver", "pocl-7"),
        ("D", "oclgrind", "race", "race", "barrier(CLK_GLOBAL_MEM_FENCE)"),
        ("E", "intel-2026", "disagrees", "native", "intel-2026"),
    ],
)
def test_mystery_kernel_has_the_expected_cause(name, driver, kind, cause, fragment):
    names = " ".join(map(str, clspec.devices()))
    if driver not in names or "oclgrind" not in names:
        pytest.skip(f"needs {driver} and Oclgrind")
    comparison = lesson7.investigate(name)
    problem = comparison.problems()[0]
    assert (problem.kind, comparison.blame().cause) == (kind, cause)
    assert fragment in str(problem)


def test_verdict_falls_back_to_the_recording_when_no_problem_is_found(fast_device):
    comparison = clspec.compare(
        "kernel void k(global int *x) {}", [0], variants=[""], devices=fast_device
    )
    recording = json.loads(lesson7.RECORDING_PATH.read_text(encoding="utf-8"))
    table = lesson7.verdict(comparison, "driver")
    assert [[cell.text for cell in row] for row in table.rows] == recording["cases"]["driver"][
        "rows"
    ]
    assert recording["date"] in repr(table)


def test_student_copy_has_exercises_but_no_outputs_or_answers(tmp_path):
    assert lab.copy_notebooks(ROOT / "notebooks", tmp_path, for_student=True) == []
    for path in LESSONS:
        copy = nbformat.read(tmp_path / path.relative_to(ROOT / "notebooks"), 4)
        nbformat.validate(copy)
        text = "\n".join(cell.source for cell in copy.cells)
        assert not any(
            cell.outputs or cell.execution_count for cell in filter_code_cells(copy.cells)
        )
        assert "<summary>Answer" not in text and "assert " not in text
        assert all(
            exercise.check in text and exercise.answer not in text
            for exercise in read_exercises(path)
        )


def test_student_copy_keeps_edits_and_rejects_the_source_directory(tmp_path, run_python):
    lab.copy_notebooks(ROOT / "notebooks", tmp_path, for_student=True)
    edited_notebook = tmp_path / LESSONS[0].name
    edited_notebook.write_text("my work")
    assert lab.copy_notebooks(ROOT / "notebooks", tmp_path, for_student=True) == []
    assert edited_notebook.read_text() == "my work"
    process = run_python("-m", "clspec", "lab", "--student", "--folder", ROOT / "notebooks")
    assert process.returncode == 2 and "--folder" in process.stderr


@pytest.mark.slow
def test_nbgrader_awards_points_only_for_correct_answers(tmp_path, fast_device):
    """Follow docs/teaching.md: release every notebook, and submit the first."""

    def run_nbgrader(*arguments):
        environment = os.environ | {"CLSPEC_ONLY": fast_device.name, "JUPYTER_PREFER_ENV_PATH": "1"}
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # For alembic.
        command = [sys.executable, "-m", "nbgrader", *arguments]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=900)

    source = tmp_path / "source/week1"
    path = LESSONS[0]
    lab.copy_notebooks(ROOT / "notebooks", source, for_student=True)
    for companion in source.glob("sycl/*.ipynb"):
        companion.rename(source / companion.name)
    run_nbgrader("generate_assignment", "week1")
    exercises = read_exercises(path)
    submissions = {
        "model": {exercise.starter: exercise.answer for exercise in exercises},
        # The first exercise is wrong, the second correct, and the third unanswered.
        "mixed": {
            exercises[0].starter: "unchanged_value = 0.3",
            exercises[1].starter: exercises[1].answer,
        },
    }
    for student, sources in submissions.items():
        notebook = nbformat.read(tmp_path / "release/week1" / path.name, 4)
        for cell in notebook.cells:
            cell.source = sources.get(cell.source, cell.source)
        directory = tmp_path / "submitted" / student / "week1"
        directory.mkdir(parents=True)
        nbformat.write(notebook, directory / path.name)
    run_nbgrader("autograde", "week1", "--Execute.timeout=600")
    run_nbgrader("export")
    with (tmp_path / "grades.csv").open() as file:
        scores = {row["student_id"]: float(row["score"]) for row in csv.DictReader(file)}
    max_score = sum(exercise.points for exercise in exercises)
    assert scores == {"model": max_score, "mixed": exercises[1].points}
