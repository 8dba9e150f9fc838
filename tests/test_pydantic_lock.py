"""Models that pydantic builds on first use, as the providers' SDKs have them. The lock matters before pydantic 2.14."""

import multiprocessing
import os
import threading
import time
from typing import Annotated

import pytest
from pydantic import BaseModel, GetPydanticSchema
from support.files import rows

from pytest_evalgate.runner.pydantic_lock import one_model_build_at_a_time, pydantic_has_its_own_lock


def test_attempts_that_meet_a_new_model_together_build_it_once(app):
    builds = []
    together = threading.Barrier(4, timeout=30)

    def build_slowly(source, handler):
        builds.append(source)
        time.sleep(0.05)  # room for the other threads to come in
        return handler(source)

    class Answer(BaseModel, defer_build=True):
        text: Annotated[str, GetPydanticSchema(build_slowly)]

    def answer(text):
        together.wait()
        return Answer(text="ok").text

    app.answer = answer
    app.settings(concurrency=4)
    app.cases(rows("case", 4))
    assert app.focused().status_list == ["passed"] * 4
    assert builds == [str]


def test_a_model_is_not_taken_for_its_parent_while_it_is_built():
    parts = ("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__")
    inherited = []

    def look_during_the_build(source, handler):
        inherited.append([part for part in parts if part not in vars(Answer)])
        return handler(source)

    class Answer(BaseModel, defer_build=True):
        text: Annotated[str, GetPydanticSchema(look_during_the_build)]

    with one_model_build_at_a_time():
        assert Answer(text="ok").model_dump() == {"text": "ok"}
    assert inherited == [[]]


def test_a_models_other_attributes_can_still_be_deleted():
    class Answer(BaseModel):
        def shout(self): ...

    with one_model_build_at_a_time():
        del Answer.shout
    assert not hasattr(Answer, "shout")


def test_a_rebuild_still_finds_the_types_of_the_function_that_asks_for_it():
    class Order(BaseModel):
        cake: "Cake"

    class Cake(BaseModel):
        name: str

    with one_model_build_at_a_time():
        Order.model_rebuild()
    assert Order(cake={"name": "lemon"}).cake == Cake(name="lemon")


def test_pydantic_is_left_as_it_was():
    before = vars(BaseModel)["model_rebuild"]
    with one_model_build_at_a_time():
        pass
    assert vars(BaseModel)["model_rebuild"] is before
    assert isinstance(before, classmethod)  # no earlier run left it bound to one class


@pytest.mark.skipif(pydantic_has_its_own_lock() or not hasattr(os, "fork"), reason="needs our lock, and a fork")
def test_a_child_that_is_forked_during_a_build_can_build_its_own():
    building = threading.Event()
    may_finish = threading.Event()

    def build_when_told(source, handler):
        building.set()
        may_finish.wait(60)
        return handler(source)

    class Held(BaseModel, defer_build=True):
        text: Annotated[str, GetPydanticSchema(build_when_told)]

    class Other(BaseModel, defer_build=True):
        text: str

    with one_model_build_at_a_time():
        builder = threading.Thread(target=Held.model_rebuild)
        builder.start()
        building.wait(30)
        child = multiprocessing.get_context("fork").Process(target=Other.model_rebuild)
        child.start()
        child.join(20)
        child.kill()
        may_finish.set()
        builder.join()
    assert child.exitcode == 0
