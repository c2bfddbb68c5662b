"""Custom components outside any network, with a parameter and a statistic: two peers return a message to each other."""

from merlinpy import Component, Link, Model, Params, Statistic, convert, declare, param


class Echo(Model):
    STATISTICS = {"replies": Statistic("messages", "Messages returned.")}  # noqa: RUF012

    @declare
    class Params(Params):
        reply_delay: int = param(convert.picoseconds, "Time to return a message.", "5ns")

    def prepare(self):
        self.peer_link = self.link("peer", self.receive_message)
        self.replies = self.statistic("replies")

    def setup(self):
        if self.name == "left":
            self.peer_link.send(4)

    def receive_message(self, remaining_count):
        if remaining_count:
            self.replies.add(1)
            self.after(self.params.reply_delay, self.peer_link.send, remaining_count - 1)


left, right = Component("left", Echo), Component("right", Echo(reply_delay="20ns"))
Link("left_right", "10ns").connect((left, "peer"), (right, "peer"))
right.enableStatistics(["replies"])
