// small [LAUNCHES]: `twice` runs 1, 2, 3... blocks, each time followed by `ops::negate<int>`.
#include "check.h"

__device__ inline int doubled(int value)
{
    return 2 * value;
}

__global__ void twice(int *data)
{
    atomicAdd(data + threadIdx.x, doubled(blockIdx.x + 1)); // the atomic
}

namespace ops
{
template <class T> __global__ void negate(T *data)
{
    data[32 + threadIdx.x] = -data[threadIdx.x];
}
} // namespace ops

// The program's own function, which only looks like one of the runtime's.
extern "C" __attribute__((noinline, visibility("hidden"))) int cudaOwnHelper(int value)
{
    return value + printf("sum ") - 4;
}

extern "C" int run(int launches)
{
    int host[64] = {}, *data, expected = 0;
    OK(cudaMalloc(&data, sizeof host));
    OK(cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice));
    for (int i = 0; i < launches; i++) {
        int blocks = i % 4 + 1;
        twice<<<blocks, 32>>>(data);
        ops::negate<<<1, 32>>>(data);
        expected += blocks * (blocks + 1);
    }
    OK(cudaMemcpy(host, data + 32, 32 * sizeof(int), cudaMemcpyDeviceToHost));
    OK(cudaFree(data));
    printf("%d\n", cudaOwnHelper(-host[31]));
    fflush(stdout);
    return host[31] != -expected;
}

#ifndef LIBRARY
int main(int argc, char **argv)
{
    return run(argc > 1 ? atoi(argv[1]) : 1);
}
#endif
