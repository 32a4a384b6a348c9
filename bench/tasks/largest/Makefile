test: check
	./check

check: largest.c test_largest.c
	$(CC) -o $@ $^
