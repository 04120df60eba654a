// A matrix product in two precisions, from one template.
#include <cstdio>

template <typename T>
void multiply(const T *a, const T *b, T *c, int rows, int inner, int columns)
{
    int i, j, k;
    T sum;

    #pragma offload target(mic:0) in(a : length(rows * inner)) \
        in(b : length(inner * columns)) out(c : length(rows * columns))
    #pragma omp parallel for private(j, k, sum)
    for (i = 0; i < rows; i++)
        for (j = 0; j < columns; j++) {
            sum = 0;
            for (k = 0; k < inner; k++)
                sum += a[i * inner + k] * b[k * columns + j];
            c[i * columns + j] = sum;
        }
}

template <typename T>
void run(int rows, int inner, int columns)
{
    T *a = new T[rows * inner], *b = new T[inner * columns], *c = new T[rows * columns];
    for (int i = 0; i < rows * inner; i++)
        a[i] = i % 9 - 4;
    for (int i = 0; i < inner * columns; i++)
        b[i] = (i % 13) / T(4);
    multiply<T>(a, b, c, rows, inner, columns);
    for (int i = 0; i < rows * columns; i += 101)
        std::printf("%.12g\n", double(c[i]));
    delete[] a;
    delete[] b;
    delete[] c;
}

int main()
{
    run<float>(40, 31, 50);
    run<double>(70, 64, 33);
}
