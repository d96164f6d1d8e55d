"""Finding the phone number in a SIP address."""

import pytest

from bridge.twilio import parties

LISTED = ["*", "+81355550101", "+12025550150", "+442079460101"]


@pytest.mark.parametrize(
    ("party", "number"),
    [
        ("sip:0355550101@pbx.example", "+81355550101"),
        ("sip:2025550150@pbx.example", "+12025550150"),
        ("sip:011442079460101@pbx.example", "+442079460101"),
        ("sip:+12025550199@pbx.example", "+12025550199"),
        ("sip:2025550199@pbx.example", ""),  # With a +, it would be in Egypt.
        ("sip:0101@pbx.example", ""),
        ("sip:+266696687@pbx.example", ""),
        ("client:+12025550150", ""),
        ("sip:-@", ""),
        ("", ""),
    ],
)
def test_number_without_its_country_is_known_only_from_a_list(party, number):
    assert parties.number_among(party, LISTED) == number
