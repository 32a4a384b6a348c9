def slugify(title):
    words = title.lower().split()
    "-".join(words)
