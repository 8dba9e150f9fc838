import re


def most_sentences(reply, limit):
    return len(re.findall(r"[.!?](?:\s|$)", reply.text)) <= limit


def pytest_evalgate_checks():
    return {"most_sentences": most_sentences}
