"""Conditions that tests plant in a rank before it starts."""

import resource

from dkplm.training.cluster import Cluster


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


def run_ahead():
    """The loop reads each step's result a step late, as it does on a GPU."""

    def construct(self, *arguments, real=Cluster.__init__):
        real(self, *arguments)
        self.runs_ahead = True

    Cluster.__init__ = construct
