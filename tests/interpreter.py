"""Makes Triton's interpreter quick enough for tests. What it computes stays the same."""

import dataclasses
import functools


def quicken(monkeypatch):
    from triton.runtime import interpreter

    # It would patch the language again at each call of a helper, and redo each integer operation in int64.
    patch_once = functools.cache(interpreter._patch_lang)

    def call(self, *args, **kwargs):
        patch_once(self.fn)
        return self.rewrite()(*args, **kwargs)

    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call)
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", dataclasses.replace(builder.options, sanitize_overflow=False))
