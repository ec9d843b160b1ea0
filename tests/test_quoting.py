from txhound.quoting import gist


def test_an_error_that_repeats_its_input_becomes_one_short_printable_line():
    assert gist(ValueError("bad\n   row \x1b[2J")) == r"bad row \x1b[2J"
    assert gist(ValueError("x" * 10_000)) == "x" * 300
