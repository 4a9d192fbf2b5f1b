import numpy as np
import pandas as pd
import pytest

from eventflow.core.errors import EventflowError


@pytest.fixture
def built(build, folder, sales):
    test = sales[:59:-1].drop(columns="revenue")
    return build(folder({"train.csv": sales[:60], "test.csv": test}))


def fitted(test):
    return test.price * 10 + 900


def test_a_blend_cancels_opposite_errors_and_scores_as_it_says(built, tmp_path):
    candidates = [built.submit(revenue=lambda t, bias=bias: fitted(t) + bias) for bias in (900, 40, -40)]
    blend = built.package.blend(candidates)
    assert blend.weights == pytest.approx([0, 0.5, 0.5], abs=0.05) and blend.score < 8
    built.package.mix(candidates, blend.weights, tmp_path / "mix.csv")
    evidence = built.evaluate(tmp_path / "mix.csv")
    assert (blend.score, blend.holdout.score) == pytest.approx((evidence["score"], evidence["holdout"]))
    assert blend.holdout.chance == evidence["chance"]


def test_the_holdout_has_no_say_in_the_blend(built):
    answers = built.read("private/answers.csv")
    holdout = answers.key[answers.part == "holdout"].astype(int)
    lucky = built.submit(revenue=lambda t: fitted(t) + 500 * t.id.isin(holdout))
    blend = built.package.blend(
        [lucky, built.submit(revenue=lambda t: fitted(t) + 200 * ~t.id.isin(holdout))]
    )
    assert blend.weights[0] > 0.9 and blend.holdout.score > 400


def test_a_blend_has_five_members_at_most(built):
    noises = np.random.default_rng(0).normal(0, 60, (30, built.columns["test_rows"]))
    weights = built.package.blend(
        [built.submit(revenue=lambda t, n=n: fitted(t) + n) for n in noises]
    ).weights
    assert 1 < np.count_nonzero(weights) <= 5 and sum(weights) == pytest.approx(1)


def test_free_text_takes_the_best_candidate(build, sales, tmp_path):
    built = build(sales.assign(word="n" + sales.units.astype(str)), target="word")
    candidates = [built.submit(word="n0"), built.submit(word=lambda t: "n" + t.units.astype(str))]
    blend = built.package.blend(candidates)
    assert (blend.weights, blend.score) == ([0, 1], 1.0)
    built.package.deliver(candidates[1], tmp_path / "out.csv")
    delivered = pd.read_csv(tmp_path / "out.csv")
    assert len(delivered) == 20 and delivered.word.tolist() == [f"n{37 * row}" for row in delivered.id]


def test_delivery_restores_the_users_ids_and_order(built, sales, tmp_path):
    built.package.deliver(built.submit(revenue=lambda t: t.units), tmp_path / "out.csv")
    expected = [f"{row.id},{row.units}.0" for row in sales[:59:-1].itertuples()]
    assert (tmp_path / "out.csv").read_text().splitlines() == ["id,revenue", *expected]


def test_a_rerun_counts_only_if_it_agrees_on_the_users_rows(built):
    before, judge = built.submit(revenue=fitted), built.package.disagreement
    assert judge(before, built.submit(revenue=lambda t: fitted(t) + 2)) is None
    assert judge(before, built.submit(revenue=lambda t: fitted(t).where(t.units >= 60 * 37, 0))) is None
    assert "moved" in judge(before, built.submit(revenue=lambda t: fitted(t).to_numpy()[::-1]))
    assert "moved" in judge(before, built.submit(revenue=1150))
    assert "invalid" in judge(before, built.submit(revenue=np.nan))


def test_with_no_test_file_a_rerun_must_not_be_worse_on_the_rows_that_it_has_learnt(build, sales):
    built = build(sales, target="revenue")
    before = built.submit(revenue=lambda t: fitted(t) + 9)
    assert built.package.disagreement(before, built.submit(revenue=fitted)) is None
    assert "rose" in built.package.disagreement(before, built.submit(revenue=1150))


def test_new_views_train_on_all_labelled_rows_with_their_own_files(build, folder, sales, tmp_path):
    files = {f"images/{row.id}.jpg": str(row.units) for row in sales.itertuples()}
    built = build(folder(files | {"train.csv": sales[:60]}), target="revenue")
    before = (built.folder / "data/train.csv").read_bytes()
    built.package.full_data(tmp_path / "full")
    new = folder(
        {name.replace("images", "more"): text for name, text in files.items()} | {"t.csv": sales[60:]}, "new"
    )
    built.views.of_new_rows(new / "t.csv", tmp_path / "view")
    (new / "more/0061.jpg").unlink()
    assert "have no files: '3'." in built.views.of_new_rows(new / "t.csv", tmp_path / "other").notices[-1]
    assert (built.folder / "data/train.csv").read_bytes() == before
    assert (tmp_path / "full/test.csv").read_bytes() == (built.folder / "data/test.csv").read_bytes()
    for view in (tmp_path / "full", tmp_path / "view"):
        train, test = pd.read_csv(view / "train.csv"), pd.read_csv(view / "test.csv")
        assert sorted(train.revenue) == sorted(sales.revenue[:60]) and "revenue" not in test
        for row in pd.concat([train, test]).itertuples():
            assert (view / f"images/{row.id}.jpg").read_text() == str(row.units)


def test_new_rows_may_differ_in_order_case_and_extras(build, folder, sales, tmp_path):
    sales["day"] = pd.to_datetime(sales.day).dt.strftime("%m/%d/%Y")
    views = build(sales.assign(y=["no", "yes"] * 50), target="y", drop="revenue units").views
    new = folder(
        {"a.csv": "PRICE;Extra;Region;Day;ID\n1,5;x;Mars;01/02/2025;007\n", "b.csv": "id,price\n1,2\n"}
    )
    rows = views.of_new_rows(new / "a.csv", tmp_path / "view")
    assert (tmp_path / "view/test.csv").read_text() == "id,day,region,price\n1,2025-01-02,Mars,1.5\n"
    rows.write(np.array([[0.25, 0.75]]), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,y,y_proba_no,y_proba_yes\n007,yes,0.25,0.75\n"
    with pytest.raises(EventflowError, match="lacks 'day', 'region'"):
        views.of_new_rows(new / "b.csv", tmp_path / "other")


def test_new_rows_are_read_as_the_training_rows_were(build, folder, tmp_path):
    rows = [f"{('TRUE', 'FALSE', 'NA')[n % 3]}\tNorth\t1.{n:03}\t{n}\t{n},5" for n in range(0, 900, 20)]
    views = build("\n".join(["member\tarea\tunits\tage\ty", *rows]), target="y").views
    new = folder({"t.csv": "member,area,units,age\nTrue,NORTH,1.200,2000\n,,,\nFalse,Mars,1.500,3000\n"})
    notices = views.of_new_rows(new / "t.csv", tmp_path / "view").notices
    assert (tmp_path / "view/test.csv").read_text().splitlines()[1:] == [
        "1,true,North,1200,2000",
        "2,false,Mars,1500,3000",
    ]
    assert set(pd.read_csv(tmp_path / "view/train.csv", dtype=str, na_filter=False).member) == {
        "true",
        "false",
        "",
    }
    unknown, out_of_range, empty = notices
    assert "1 of 2 values are unknown" in unknown and "'Mars'" in unknown
    assert "'age' holds '2000'. Most values" in out_of_range and "Empty rows" in empty
