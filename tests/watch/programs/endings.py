"""An op is refused, and the error ends the job, or does not, in the way that the argument names."""

import concurrent.futures
import contextlib
import logging
import multiprocessing
import sys

import torch


def train():
    torch.nn.Linear(6, 4)(torch.randn(8, 5))  # cause


def in_a_child():
    child = multiprocessing.get_context("fork").Process(target=train)
    child.start()
    child.join()


def in_a_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(train)


def in_a_pool_and_expected():
    with concurrent.futures.ProcessPoolExecutor(1) as pool, contextlib.suppress(RuntimeError):
        pool.submit(train).result()


def logged(status=3):
    try:
        train()
    except RuntimeError:
        logging.exception("the job failed")
    raise SystemExit(status)


def logged_and_expected():
    logged(0)


def caught_before_another_failure():
    with contextlib.suppress(SystemExit):
        logged()
    torch.ones(3).sum()
    sys.exit(3)


globals()[sys.argv[1]]()
