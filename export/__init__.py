"""Exports a checkpoint as a bundle: conversion, quantization and the accuracy gate."""

import training  # noqa: F401 (disables Ultralytics' network access before anything imports it)
