// The loop of every microbenchmark but `mov`. gpuvec/energy/suite/microbenchmark.py puts arithmetic.cu
// and memory.cu after this file, and then one line for each kernel:
//
//   KERNEL(name, Add<float, 128>, Load<L1, 4, 32>)
//
// An operation's last parameter is its number of steps in one pass of the loop. No header is
// included, so that NVRTC alone can compile it.

typedef unsigned int u32;

struct Thread {
  char* data;
  const u32* rings;  // a byte offset into data and a number of chunks, for each global operation
  u32 seed;

  // Every thread has its own operands, which the compiler cannot know.
  __device__ u32 random() {
    u32 x = seed += 0x9e3779b9u;
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
  }
};

__device__ u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

template <int N>
struct Operation {
  static constexpr int STEPS = N;
  __device__ void end_pass() {}
};

template <class... Operations>
struct Mix : Operations... {
  static constexpr int TURNS = 8;  // the operations take turns, as in real code

  __device__ Mix(Thread& thread) : Operations(thread)... {}

  template <class Op>
  __device__ __forceinline__ void take_turn(int turn) {
    static_assert(Op::STEPS % TURNS == 0, "steps come in eights");
#pragma unroll
    for (int i = 0; i < Op::STEPS / TURNS; i++) Op::step(turn * (Op::STEPS / TURNS) + i);
  }

  __device__ __forceinline__ u32 run(u32 passes) {
#pragma unroll 1
    do {
#pragma unroll
      for (int turn = 0; turn < TURNS; turn++) (take_turn<Operations>(turn), ...);
      (Operations::end_pass(), ...);
    } while (--passes);
    return (Operations::result() ^ ...);
  }
};

// The bound keeps registers few enough for a block of 1024. The result is stored so that the work
// cannot be deleted.
#define KERNEL(name, ...)                                                      \
  extern "C" __global__ void __launch_bounds__(1024, 1)                        \
      name(char* data, const u32* rings, u32* out, u32 passes, u32 lanes) {    \
    Thread thread = {data, rings, thread_index()};                             \
    Mix<__VA_ARGS__> mix(thread);                                              \
    if (threadIdx.x % 32 < lanes) out[thread_index()] = mix.run(passes);       \
  }
