"""The settings of a function."""

from batchrunner.model.job import CodeSettings, WithBatchMatch


class FunctionSettings(CodeSettings, WithBatchMatch):
    purpose = "a function"
