from changewise.reports.tables import score_tables


def by_title(metrics):
    return {table.title: table for table in score_tables(metrics)}


def test_scores_stand_beside_their_controls():
    (table,) = score_tables(
        {
            "caption/meteor": None,
            "caption/bleu4_shuffled": 20.04,
            "caption/bleu4": 51.26,
            "caption/bleu4_majority": 0.0,
            "caption/novelty": 3.0,
            "caption/novelty_shuffled": None,
        }
    )
    assert table.headers == ("score", "model", "majority", "shuffled")
    assert table.rows == (
        ("BLEU-4", "51.3", "0.0", "20.0"),
        ("METEOR", "n/a", "", ""),
        ("novelty", "3.0", "", "n/a"),
    )
    assert table.notes == ("METEOR was not computed: it needs Java.",)


def test_absent_tasks_and_controls_take_no_room():
    assert score_tables({}) == []
    (table,) = score_tables({"mask/iou": 75.0, "mask/precision": float("nan")})
    assert table.headers == ("score", "model")
    assert table.rows == (("IoU", "75.0"), ("Precision", "n/a"))


def test_answers_say_what_each_score_covers():
    table = by_title({"qa/accuracy": 70.0, "qa/rouge_l": 40.0, "qa/checkable": 62.5})["Answers"]
    assert table.rows == (("Accuracy", "70.0"), ("ROUGE-L", "40.0"))
    assert "62.5% of questions" in table.notes[0]
    assert "cover all questions" in table.notes[0]


def test_a_kind_that_cannot_be_checked_shows_rouge():
    tables = by_title(
        {
            "qa/count/accuracy": 80.0,
            "qa/count/rouge_l": 90.0,
            "qa/count/count": 1200,
            "qa/causation/accuracy": None,
            "qa/causation/rouge_l": 30.0,
            "qa/causation/count": 7,
        }
    )
    assert list(tables) == ["Answers by kind of question"]
    assert tables["Answers by kind of question"].rows == (
        ("Causation (7): ROUGE-L", "30.0"),
        ("Count (1,200): Accuracy", "80.0"),
    )
