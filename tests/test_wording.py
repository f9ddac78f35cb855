from woc_ray.wording import agreeing, counted, dollars


def test_only_one_is_singular():
    assert [counted(n, "reply", "replies") for n in (0, 1, 1200)] == ["0 replies", "1 reply", "1,200 replies"]
    assert [agreeing(n, "row[|s] [is|are] [kept]") for n in (1, 2)] == ["row is [kept]", "rows are [kept]"]


def test_a_small_amount_keeps_its_digits():
    assert list(map(dollars, [0, 0.00002, 0.0125, 1234.5])) == ["$0.00", "$0.000020", "$0.0125", "$1,234.50"]
