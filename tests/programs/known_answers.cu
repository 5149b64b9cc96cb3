// The kernels whose counts are published, or follow from their source.
#include "check.h"

struct Pair {
    float x, y;
};

template <int offset> __global__ void consecutive(const float *in, float *out)
{
    out[threadIdx.x] = in[threadIdx.x + offset];
}

__global__ void one_field(const Pair *in, float *out)
{
    if (in[threadIdx.x].x == 12345)
        *out = 1;
}

__global__ void naive_transpose(const float *in, float *out, int n)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    out[x * n + y] = in[y * n + x]; // scattered
}

__global__ void tiled_transpose(const float *in, float *out, int n)
{
    __shared__ float tile[16][32];
    int left = blockIdx.x * 32, top = blockIdx.y * 16, own = threadIdx.y * 32 + threadIdx.x;
    tile[threadIdx.y][threadIdx.x] = in[(top + threadIdx.y) * n + left + threadIdx.x];
    __syncthreads();
    out[(left + own / 16) * n + top + own % 16] = tile[own % 16][own / 16];
}

template <bool by_column, int width> __global__ void read_tile(int *out)
{
    __shared__ int tile[32][width];
    int x = threadIdx.x, y = threadIdx.y;
    tile[y][x] = y * 32 + x;
    __syncthreads();
    out[y * 32 + x] = by_column ? tile[x][y] : tile[y][x];
}

extern "C" __global__ void product(const float *a, const float *b, float *c, int n)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[y * n + k] * b[k * n + x];
    c[y * n + x] = sum;
}

__global__ void early_return(const int *in, int *out)
{
    int i = threadIdx.x;
    if (i % 2) {
        if (in[i] == 3)
            return;
        out[32 + i] = 1;
    }
    out[i] = __popc(i); // after the if
}

__global__ void twenty(const float *in, float *out)
{
    int i = threadIdx.x;
    if (i < 20)
        out[i] = in[i];
}

int main()
{
    const int n = 4096, m = 64;
    float *in = managed<float>(n * n), *out = managed<float>(n * n);
    int *numbers = managed<int>(1024), *results = managed<int>(1024);
    for (int i = 0; i < n * n; i++)
        in[i] = i % 1021;
    for (int i = 0; i < 1024; i++)
        numbers[i] = i;
    consecutive<0><<<1, 32>>>(in, out);
    consecutive<1><<<1, 32>>>(in, out);
    consecutive<8><<<1, 32>>>(in, out);
    one_field<<<1, 32>>>((Pair *)in, out);
    twenty<<<1, 32>>>(in, out);
    early_return<<<1, 32>>>(numbers, results);
    read_tile<false, 32><<<1, dim3(32, 32)>>>(results);
    read_tile<true, 32><<<1, dim3(32, 32)>>>(results);
    read_tile<true, 33><<<1, dim3(32, 32)>>>(results);
    for (auto transpose : {naive_transpose, tiled_transpose}) {
        OK(cudaMemset(out, 0, n * n * sizeof(float)));
        transpose<<<dim3(n / 32, n / 16), dim3(32, 16)>>>(in, out, n);
        OK(cudaDeviceSynchronize());
        for (int i = 0; i < n * n; i += 7)
            CHECK(out[i] == in[i % n * n + i / n]);
    }
    product<<<dim3(m / 16, m / 16), dim3(16, 16)>>>(in, in, out, m);
    OK(cudaDeviceSynchronize());
    for (int i = 0; i < m * m; i++) {
        float sum = 0;
        for (int k = 0; k < m; k++)
            sum = fmaf(in[i / m * m + k], in[k * m + i % m], sum);
        CHECK(out[i] == sum);
    }
}
