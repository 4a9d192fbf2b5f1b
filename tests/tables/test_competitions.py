"""Small made-up competitions that lie on disk as MLE-bench's do."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from eventflow.benchmarks.grading import grade, medal_thresholds
from eventflow.core.errors import EventflowError
from eventflow.core.values import TableOptions
from eventflow.tables.sources import is_table_source, source_files

ROWS = pd.DataFrame({"id": [f"r{i}" for i in range(80)], "x": np.arange(80) % 4, "noise": np.arange(80) / 8})


@pytest.fixture
def competition(folder):
    def competition(name, public, answers):
        files = {f"prepared/public/{file}": content for file, content in public.items()}
        return folder(files | {"prepared/private/test.csv": answers}, name)

    return competition


@pytest.fixture
def delivered(tmp_path):
    def delivered(built, **outputs):
        built.package.deliver(built.submit(**outputs), tmp_path / "out.csv")
        return tmp_path / "out.csv"

    return delivered


@pytest.fixture
def authors(competition):
    rows = ROWS.assign(author=np.array([*"ABCD"])[ROWS.x])
    answers = pd.get_dummies(rows[60:].set_index("id").author, dtype=int)[[*"DCBA"]].reset_index()
    public = {"train.csv": rows[:60], "test.csv": ROWS[:59:-1], "sampleSubmission.csv": answers.replace(1, 0)}
    return competition("spooky-author-identification", public, answers)


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def score(source, submission):
    return grade(source, TableOptions(), submission, None).score


def test_a_competition_is_found_at_three_depths_and_its_answers_at_none(authors):
    for path in (authors, authors / "prepared", authors / "prepared/public"):
        assert sorted(source_files(path)) == ["sampleSubmission.csv", "test.csv", "train.csv"]
    assert not is_table_source(authors / "prepared/private")


def test_rounded_probabilities_are_delivered_in_a_form_that_the_grader_takes(authors, build, delivered):
    outputs = {
        f"author_proba_{c}": lambda t, i=i: np.where(t.x == i, 0.5, 0.167) for i, c in enumerate("ABCD")
    }
    out = delivered(build(authors), **outputs)
    assert out.read_text().startswith("id,D,C,B,A\nr60,")
    assert score(authors, out) == round(-np.log(0.5 / 1.001), 5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: s.assign(A=0.2501), "sum to 1"),
        (lambda s: s.assign(extra=1), "extra columns"),
        (lambda s: s[[*"ABCD", "id"]], "first column"),
        (lambda s: s[1:], "19 rows"),
        (lambda s: s.assign(id="r60"), "not those"),
    ],
)
def test_grading_rejects_what_mle_bench_rejects(authors, tmp_path, spoil, message):
    spoil(ROWS[60:][["id"]].assign(**dict.fromkeys("ABCD", 0.25))).to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(EventflowError, match=message):
        score(authors, tmp_path / "s.csv")


def test_a_tie_earns_the_medal_but_does_not_beat_the_median(authors, folder, tmp_path):
    ROWS[60:][["id"]].assign(**dict.fromkeys("ABCD", 0.25)).to_csv(tmp_path / "s.csv", index=False)
    assert grade(authors, TableOptions(), tmp_path / "s.csv", None).medal is None
    boards = folder(
        {f"{authors.name}/leaderboard.csv": "team,score\na,1\n" + "b,1.38629\n" * 8 + "c,2\n"}, "boards"
    )
    result = grade(authors, TableOptions(), tmp_path / "s.csv", boards)
    assert (result.score, result.medal, result.above_median) == (1.38629, "silver", False)


@pytest.mark.parametrize(
    ("teams", "ranks"),
    [(4, [1, 1, 1]), (99, [9, 19, 39]), (249, [10, 49, 99]), (878, [11, 50, 100]), (1595, [13, 79, 159])],
)
def test_medal_ranks_depend_on_the_number_of_teams(teams, ranks):
    assert list(medal_thresholds(list(range(1, teams + 1))).values()) == [*ranks, (teams + 1) / 2]


def test_a_repeated_text_key_survives_unchanged(competition, build, delivered):
    rows = pd.DataFrame({"Insult": ROWS.x % 2, "Date": "", "Comment": [f' "a\\n, {x}" ' for x in ROWS.x]})
    public = {"train.csv": rows[:60], "test.csv": rows[60:].drop(columns="Insult")}
    public["sample_submission_null.csv"] = rows[60:].assign(Insult=0)
    source = competition("detecting-insults-in-social-commentary", public, rows[60:].assign(Usage="Public"))
    odd = lambda t: t.Comment.str.contains("[13]") * 0.8  # noqa: E731
    out = delivered(build(source), Insult_proba_0=lambda t: 1 - odd(t), Insult_proba_1=odd)
    assert pd.read_csv(out).Comment.tolist() == rows.Comment[60:].tolist()
    assert score(source, out) == 1


def test_ids_that_restart_keep_their_own_files_and_rows_are_graded_by_position(competition, build, delivered):
    rows = ROWS.assign(id=[*range(60), *range(20)], a=ROWS.noise, b=0.0)
    rows.loc[0, "b"] = 1
    public = {"train.csv": rows[:60], "test.csv": rows[60:].drop(columns=["a", "b"])}
    public["sample_submission.csv"] = rows[60:][["id", "a", "b"]]
    public |= {
        f"{'train' if i < 60 else 'test'}/{rows.id[i]}/g.xyz": str(row.noise) for i, row in rows.iterrows()
    }
    source = competition("nomad2018-predict-transparent-conductors", public, rows[60:])
    built = build(source)
    from_file = lambda t: [float((built.folder / f"data/test/{key}/g.xyz").read_text()) for key in t.id]  # noqa: E731
    out = delivered(built, a=from_file, b=-5)
    assert score(source, out) == 0
    pd.read_csv(out)[::-1].to_csv(out, index=False)
    assert score(source, out) > 0.05


def test_zipped_images_with_rows_given_only_by_the_sample(competition, build, delivered):
    rows = pd.DataFrame({"id": ROWS.id + ".jpg", "level": ROWS.x})
    public = {"train_labels.csv": rows[:60], "sample_submission.csv": rows[60:].assign(level=0)}
    public["train.zip"] = zipped({f"train/{name}": str(level) for name, level in rows[:60].to_numpy()})
    public["test.zip"] = zipped({name: str(level) for name, level in rows[60:].to_numpy()})
    public["description.md"] = "Accuracy matters.\n## Evaluation\nScored by the quadratic weighted kappa."
    source = competition("eyes", public, rows[60:])
    built = build(source)
    levels = np.array([int((built.folder / f"data/test/{key}.jpg").read_text()) for key in range(1, 33)])
    out = delivered(built, **{f"level_proba_{level}": (levels == level) * 1 for level in range(4)})
    assert built.columns["metric"] == "qwk" and score(source, out) == 1
    assert out.read_text() == rows[60:].to_csv(index=False)


def test_one_hot_labels_under_log_loss_are_one_target(competition, build, delivered):
    rows = pd.concat([ROWS, pd.get_dummies(ROWS.x, prefix="is", dtype=int)], axis=1)
    answers = rows[60:].drop(columns=["x", "noise"])
    public = {"train.csv": rows[:60], "test.csv": ROWS[60:], "sample_submission.csv": answers}
    source = competition("arena", public | {"description.md": "# Evaluation\nMulti-class log loss."}, answers)
    outputs = {f"class_proba_is_{i}": lambda t, i=i: (t.x == i) * 1 for i in range(4)}
    assert score(source, delivered(build(source), **outputs)) == 0


def test_zipped_tables_with_a_key_that_only_the_sample_has(competition, build, delivered):
    rows = pd.DataFrame({"sentence_id": ROWS.index % 60 // 4, "token_id": ROWS.x, "before": ROWS.id})
    rows["after"] = ROWS.id.str.upper()
    answers = pd.DataFrame({"id": [f"{i}_0" for i in range(20)], "after": rows.after[60:]})
    tables = {"en_train": rows[:60], "en_test_2": rows[60:].drop(columns="after")}
    tables["en_sample_submission_2"] = answers.assign(after="")
    public = {
        f"{name}.csv.zip": zipped({"t.csv": table.to_csv(index=False)}) for name, table in tables.items()
    }
    source = competition("text-normalization-challenge-english-language", public, answers)
    built = build(source)
    assert (built.rows.groupby("sentence_id").part.nunique() == 1).all()
    assert set(built.read("data/test.csv").sentence_id.value_counts()) == {4}  # No two sentences share an id.
    assert score(source, delivered(built, after=lambda t: t.before.str.upper().replace("R60", "?"))) == 0.95


def test_melanoma_is_split_by_patient(competition, build):
    rows = ROWS.assign(patient_id=[f"p{n // 4}" for n in range(80)], target=ROWS.x % 2)
    answers = rows[60:][["id", "target"]]
    public = {
        "train.csv": rows[:60],
        "test.csv": rows[60:].drop(columns="target"),
        "sample_submission.csv": answers,
    }
    built = build(competition("siim-isic-melanoma-classification", public, answers))
    assert (built.rows.groupby("patient_id").part.nunique() == 1).all()


def test_jigsaw_rows_labelled_minus_one_are_not_scored(competition, tmp_path):
    answers = pd.DataFrame({"id": ROWS.id, "toxic": ROWS.x % 2, "threat": ROWS.x // 2})
    answers.to_csv(tmp_path / "s.csv", index=False)
    public = {"train.csv": answers, "test.csv": ROWS, "sample_submission.csv": answers.copy()}
    answers.loc[20:, ["toxic", "threat"]] = -1
    source = competition("jigsaw-toxic-comment-classification-challenge", public, answers)
    assert score(source, tmp_path / "s.csv") == 1


@pytest.mark.parametrize(
    ("name", "train_file", "test_file"),
    [
        ("dogs-vs-cats-redux-kernels-edition", "{word}.{n}.jpg", "{n}.jpg"),
        ("dogs-vs-cats-redux-kernels-edition", "{word}/{half}.jpg", "{n}.jpg"),
        (
            "the-icml-2013-whale-challenge-right-whale-redux",
            "train2/2009032{day}_000000_{n}s_TRAIN{n}_{flag}.aif",
            "test2/20090330_000000_{n}s_Test{n}.aif",
        ),
    ],
)
def test_labels_in_file_names_are_read_and_hidden(competition, build, delivered, name, train_file, test_file):
    def files(pattern, numbers):
        fields = ({"n": n, "half": n // 2, "day": n // 30, "flag": n % 2} for n in numbers)
        return {pattern.format(word=("cat", "dog")[f["flag"]], **f): f"{f['flag']} {f['n']}" for f in fields}

    tests = files(test_file, range(60, 80))
    ids = [file.split("/")[-1].removesuffix(".jpg") for file in tests]
    answers = pd.DataFrame({"clip": ids, "label": [0, 1] * 10})
    suffix = "2.zip" if "whale" in name else ".zip"
    public = {f"train{suffix}": zipped(files(train_file, range(60))), f"test{suffix}": zipped(tests)}
    source = competition(name, public | {"sampleSubmission.csv": answers.assign(label=0.5)}, answers)
    built = build(source)
    (pattern,) = built.columns["assets"]
    assert all(path.stem.isdigit() for path in built.folder.glob("data/*/**/*.*"))

    def flags(test):
        return np.array(
            [
                int((built.folder / "data" / pattern.format(split="test", clip=key)).read_text()[0])
                for key in test["clip"]
            ]
        )

    first, second = built.columns["outputs"]["label"]
    out = delivered(built, **{first: lambda t: 1 - flags(t), second: flags})
    assert score(source, out) == (1 if "whale" in name else 0)


def test_own_data_is_graded_on_the_positive_class(build, folder, delivered):
    rows = ROWS.assign(y=np.where(ROWS.x == 0, "=fraud", "legit"))
    settings = 'target = "y"\nmetric = "f1"\npositive = "=fraud"'
    source = folder({"train.csv": rows[:60], "test.csv": rows[60:], "table.toml": settings})
    outputs = {"y_proba_=fraud": lambda t: (t.x < 2) * 1, "y_proba_legit": lambda t: (t.x >= 2) * 1}
    assert score(source, delivered(build(source), **outputs)) == pytest.approx(2 / 3)


def test_labels_that_are_in_no_table_point_to_task_new(competition, build):
    source = competition("pets", {"train/cat.1.jpg": "", "sample_submission.csv": "id,label\n1,0.5\n"}, "")
    with pytest.raises(EventflowError, match="eventflow task new DIR --from"):
        build(source)


def test_own_data_is_graded_when_its_test_file_has_labels(build, folder, delivered):
    rows = ROWS.assign(y=np.where(ROWS.x > 1, "high", "low"))
    source = folder({"train.csv": rows[:60], "test.csv": rows[60:], "table.toml": 'target = "y"'})
    out = delivered(build(source), y_proba_high=lambda t: t.x / 3, y_proba_low=lambda t: 1 - t.x / 3)
    assert score(source, out) == 1
    assert score(folder({"test.csv": rows[60:].assign(y=rows.y.str.upper())}), out) == 1
    with pytest.raises(EventflowError, match="Spell the answers"):
        score(folder({"test.csv": rows[60:].assign(y=rows.y.str[0])}), out)
    with pytest.raises(EventflowError, match="no true test answers"):
        score(folder({"test.csv": ROWS[60:]}), out)
