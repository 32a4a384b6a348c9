#include <assert.h>

int largest(const int *values, int count);

int main(void) {
    assert(largest((int[]){1, 9, 4}, 3) == 9);
    assert(largest((int[]){-7, -2, -5}, 3) == -2);
    return 0;
}
