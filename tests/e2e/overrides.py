"""Lets a test's flags replace a fixture's, since Lockstep refuses a flag that is given twice."""

LISTS = {"--worker", "--worker-dns", "--service", "--api-key", "--served-model-name"}


def last_of_each(command):
    """Without each --name=value that a later one replaces. A list keeps all of its values."""
    words = [str(word) for word in command]
    names = [word.split("=")[0] if word.startswith("--") and "=" in word else "" for word in words]
    return [
        word
        for index, (word, name) in enumerate(zip(words, names, strict=True))
        if not name or name in LISTS or name not in names[index + 1 :]
    ]
