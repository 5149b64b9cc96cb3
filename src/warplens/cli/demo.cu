// Three ways to transpose a matrix. The first scatters its writes, the second gathers them in a
// shared tile whose columns all fall in one bank, and the third pads that tile.
#include <cstdio>
#include <vector>

constexpr int N = 1024, TILE = 32;

__global__ void naive(const float *in, float *out)
{
    int x = blockIdx.x * TILE + threadIdx.x, y = blockIdx.y * TILE + threadIdx.y;
    out[x * N + y] = in[y * N + x];
}

__global__ void tiled(const float *in, float *out)
{
    __shared__ float tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    tile[y][x] = in[(top + y) * N + left + x];
    __syncthreads();
    out[(left + y) * N + top + x] = tile[x][y];
}

__global__ void padded(const float *in, float *out)
{
    __shared__ float tile[TILE][TILE + 1];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    tile[y][x] = in[(top + y) * N + left + x];
    __syncthreads();
    out[(left + y) * N + top + x] = tile[x][y];
}

int main()
{
    std::vector<float> matrix(N * N), result(N * N);
    for (int i = 0; i < N * N; i++)
        matrix[i] = i;
    size_t bytes = N * N * sizeof(float);
    float *in, *out;
    cudaMalloc(&in, bytes);
    cudaMalloc(&out, bytes);
    cudaMemcpy(in, matrix.data(), bytes, cudaMemcpyHostToDevice);

    int wrong = 0;
    for (auto transpose : {naive, tiled, padded}) {
        cudaMemset(out, 0, bytes);
        transpose<<<dim3(N / TILE, N / TILE), dim3(TILE, TILE)>>>(in, out);
        cudaMemcpy(result.data(), out, bytes, cudaMemcpyDeviceToHost);
        for (int i = 0; i < N * N; i++)
            wrong += result[i] != matrix[i % N * N + i / N];
    }
    cudaFree(in);
    cudaFree(out);
    printf("Three transposes, %d wrong elements.\n", wrong);
    return wrong != 0;
}
