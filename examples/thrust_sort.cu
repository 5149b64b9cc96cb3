// warplens run thrust_sort.cu
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <vector>

int main()
{
    std::vector<unsigned> keys(100000), sorted(keys.size());
    for (size_t i = 0; i < keys.size(); i++)
        keys[i] = i * 2654435761u;
    thrust::device_vector<unsigned> device(keys);
    thrust::sort(device.begin(), device.end());
    unsigned sum = thrust::reduce(device.begin(), device.end());
    thrust::copy(device.begin(), device.end(), sorted.begin());
    std::sort(keys.begin(), keys.end());
    bool right = sorted == keys && sum == std::accumulate(keys.begin(), keys.end(), 0u);
    puts(right ? "sorted" : "wrong");
    return !right;
}
