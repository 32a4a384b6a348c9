import unittest

from stats import mean, spread


class Stats(unittest.TestCase):
    def test_mean(self):
        self.assertEqual(mean([1, 2, 6]), 3)

    def test_mean_of_nothing(self):
        self.assertEqual(mean([]), 0)

    def test_spread(self):
        self.assertEqual(spread([1, 2, 6]), 5)
