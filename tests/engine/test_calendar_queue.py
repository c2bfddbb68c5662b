"""The calendar queue returns the events of a window by time, and then by order."""

import random

import pytest

from merlinpy.engine.calendar_queue import CalendarQueue, Event


@pytest.mark.parametrize("window", [1, 7, 1024, 1025, 10**6])
def test_events_are_sorted_even_if_they_are_added_during_the_window(window):
    rng, calendar, start_time = random.Random(window), CalendarQueue(), 10**15
    calendar.set_max_window(window)
    calendar.open_window(start_time, start_time + window)
    added_keys, popped_keys = [], []

    def add_event(due_time):
        event = Event()
        event.due_time, event.order = due_time, len(added_keys)
        added_keys.append((due_time, event.order))
        calendar.add_event(event)

    for offset in (0, window - 1, window, *(rng.randrange(window) for _ in range(300))):
        add_event(start_time + offset)
    while calendar.has_events():
        event = calendar.pop_event()
        popped_keys.append((event.due_time, event.order))
        if rng.random() < 0.4:
            add_event(event.due_time + rng.choice([0, 1, rng.randrange(window)]))
    assert popped_keys == sorted(key for key in added_keys if key[0] < start_time + window)
    assert calendar.later_events.size == len(added_keys) - len(popped_keys)
