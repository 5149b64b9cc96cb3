#include "check.h"

extern __device__ int bias;
__device__ int shifted(int value);
static __device__ __noinline__ int own(int value)
{
    return value * 2;
}

__global__ void across(int *out)
{
    out[threadIdx.x] = shifted(own(threadIdx.x)) + bias;
}

int main()
{
    int *out = managed<int>(32);
    across<<<1, 32>>>(out);
    OK(cudaDeviceSynchronize());
    for (int t = 0; t < 32; t++)
        CHECK(out[t] == t * 2 * 3 + 200);
}
