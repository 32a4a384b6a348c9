import unittest

from dates import is_leap_year


class LeapYears(unittest.TestCase):
    def test_ordinary_years(self):
        self.assertEqual([is_leap_year(y) for y in (2023, 2024, 1900)], [False, True, False])

    def test_year_2000(self):
        self.assertTrue(is_leap_year(2000))
