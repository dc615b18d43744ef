"""Fit a whitener to random patches of images, cache the whitened patches and draw the filters."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None: ...


def run(args: argparse.Namespace) -> None: ...
