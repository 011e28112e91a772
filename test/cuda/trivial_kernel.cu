// Nothing of the library: if compute-sanitizer refuses this, the fault is the machine's.
__global__ void nothing() {}

int main() {
  nothing<<<1, 1>>>();
  return cudaGetLastError() == cudaSuccess && cudaDeviceSynchronize() == cudaSuccess ? 0 : 1;
}
