"""Forecasting: regression in which a small series counts as much as a large one."""

from headrace.tasks.regression.task import Regression


class Forecasting(Regression):
    sized = True
    loss_caption = "On the standardised label, with a small series counting as much as a large one."
