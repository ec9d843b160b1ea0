from txhound.errors import short_error


def test_an_error_that_repeats_its_input_becomes_one_short_printable_line():
    assert short_error(ValueError("bad\n   row \x1b[2J")) == r"bad row \x1b[2J"
    assert short_error(ValueError("x" * 10_000)) == "x" * 300
