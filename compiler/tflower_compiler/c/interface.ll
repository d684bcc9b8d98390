; The functions of the C header. object_file.py fills in the sizes, and gives them their names.
; fixed.ll or sized.ll adds those that run the model.
;
; A model is one allocation. In order, it holds the context that the program takes, a pointer to
; the current state, one to the state that the last call started from, the number of threads and the
; value of @forks when they started, room for two states, the arena, and the thread pool. A call
; reads the current state and writes the other, which becomes the current one if the call succeeds.
; The variables that are updated in place stay at the end of the first room, and their journals end
; the second. A call first takes back the writes of the last one, unless that succeeded.
;
; These functions run on any processor. Only a model leads to other code, and none is made unless
; @can_run says that the processor has what that code needs.

attributes #0 = { nounwind $baseline }

; The weights, the variables that never change, and the states to start from. They are written into
; the finished object, so LLVM must not take the zeros at their word.
@constants = internal externally_initialized constant <{ [$marker_bytes x i8], [$rest_bytes x i8] }>
  <{ [$marker_bytes x i8] c"$marker", [$rest_bytes x i8] zeroinitializer }>, align $alignment

; How many forks lie between this process and the first that made a model.
@forks = internal global i64 0
@watching_forks = internal global i32 0

declare ptr @__errno_location()
declare i32 @getentropy(ptr, i64)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @pthread_once(ptr, ptr)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i1024 @llvm.ctpop.i1024(i1024)
declare i32 @llvm.smax.i32(i32, i32)
declare i32 @llvm.smin.i32(i32, i32)
declare i64 @llvm.smin.i64(i64, i64)

$declare_versions
declare void @$undo(ptr, ptr, i64)
declare void @tflower_pool_start(ptr, i64)
declare void @tflower_pool_stop(ptr)

$processor_check

@v2_limit = private constant [23 x i8] c"/sys/fs/cgroup/cpu.max\00"
@v1_quota = private constant [36 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_quota_us\00"
@v1_period = private constant [37 x i8] c"/sys/fs/cgroup/cpu/cpu.cfs_period_us\00"
@for_reading = private constant [3 x i8] c"re\00"
@two_numbers = private constant [8 x i8] c"%ld %ld\00"

; Reads up to two numbers from the start of a file. It leaves alone those that it does not find.
define internal void @read_numbers(ptr %path, ptr %first, ptr %second) #0 {
entry:
  %file = call ptr @fopen(ptr %path, ptr @for_reading)
  %is_missing = icmp eq ptr %file, null
  br i1 %is_missing, label %done, label %read
read:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}

; %cores, or the container's CPU quota rounded up, if that is less. `max` or -1 stands for none.
define internal i64 @within_quota(i64 %cores) #0 {
entry:
  %quota_at = alloca i64
  %period_at = alloca i64
  store i64 0, ptr %quota_at
  store i64 0, ptr %period_at
  call void @read_numbers(ptr @v1_quota, ptr %quota_at, ptr %quota_at)
  call void @read_numbers(ptr @v1_period, ptr %period_at, ptr %period_at)
  call void @read_numbers(ptr @v2_limit, ptr %quota_at, ptr %period_at)
  %quota = load i64, ptr %quota_at
  %period = load i64, ptr %period_at
  %least = call i64 @llvm.smin.i64(i64 %quota, i64 %period)
  %has_quota = icmp sgt i64 %least, 0
  br i1 %has_quota, label %limited, label %unlimited
limited:
  %less = sub i64 %quota, 1
  %whole = udiv i64 %less, %period
  %allowed = add i64 %whole, 1
  %fewer = call i64 @llvm.smin.i64(i64 %cores, i64 %allowed)
  ret i64 %fewer
unlimited:
  ret i64 %cores
}

; A cpu_set_t has 1024 bits, and no pool has more threads than that.
define internal i64 @thread_count(i32 %wanted) #0 {
entry:
  %cores = alloca i1024, align 8
  %is_given = icmp sgt i32 %wanted, 0
  br i1 %is_given, label %limit, label %count
count:
  store i1024 0, ptr %cores, align 8
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %cores)
  %set = load i1024, ptr %cores, align 8
  %members = call i1024 @llvm.ctpop.i1024(i1024 %set)
  %permitted = trunc i1024 %members to i64
  %usable = call i64 @within_quota(i64 %permitted)
  %available = trunc i64 %usable to i32
  br label %limit
limit:
  %chosen = phi i32 [%wanted, %entry], [%available, %count]
  %some = call i32 @llvm.smax.i32(i32 %chosen, i32 1)
  %limited = call i32 @llvm.smin.i32(i32 %some, i32 1024)
  %threads = zext i32 %limited to i64
  ret i64 %threads
}

define internal void @count_fork() #0 {
  %before = load i64, ptr @forks
  %after = add i64 %before, 1
  store i64 %after, ptr @forks
  ret void
}

define internal void @watch_forks() #0 {
  call i32 @pthread_atfork(ptr null, ptr null, ptr @count_fork)
  ret void
}

define internal i1 @has_threads_here(ptr %model) #0 {
  %forks = load i64, ptr @forks
  %born_at = getelementptr i8, ptr %model, i64 $born_at
  %born = load i64, ptr %born_at
  %is_here = icmp eq i64 %born, %forks
  ret i1 %is_here
}

define internal void @start_threads(ptr %model, i64 %threads) #0 {
  %forks = load i64, ptr @forks
  %born_at = getelementptr i8, ptr %model, i64 $born_at
  store i64 %forks, ptr %born_at
  %threads_at = getelementptr i8, ptr %model, i64 $threads_at
  store i64 %threads, ptr %threads_at
  %pool = getelementptr i8, ptr %model, i64 $pool
  %threads_bytes = mul i64 %threads, $thread_bytes
  %bytes = add i64 %threads_bytes, $shared_bytes
  call void @llvm.memset.p0.i64(ptr %pool, i8 0, i64 %bytes, i1 false)
  call void @tflower_pool_start(ptr %pool, i64 %threads)
  ret void
}

; Gives the random ops that have no seed new streams, and returns whether the system had the bits.
define internal i1 @draw_entropy(ptr %model) #0 {
  %current_at = getelementptr i8, ptr %model, i64 $current_at
  %current = load ptr, ptr %current_at
$draw_entropy
}

define internal i1 @restore(ptr %model, i64 %offset) #0 {
  %current_at = getelementptr i8, ptr %model, i64 $current_at
  %current = getelementptr i8, ptr %model, i64 $first_room
  store ptr %current, ptr %current_at
  %attempt_at = getelementptr i8, ptr %model, i64 $attempt_at
  store ptr null, ptr %attempt_at
  %state = getelementptr i8, ptr @constants, i64 %offset
  call void @llvm.memcpy.p0.p0.i64(ptr %current, ptr %state, i64 $state_bytes, i1 false)
  %has_entropy = call i1 @draw_entropy(ptr %model)
  ret i1 %has_entropy
}

define ptr @public.create(i32 %wanted) #0 {
entry:
  %can_run = call i1 @can_run()
  br i1 %can_run, label %allocate, label %refuse
refuse:
  %errno = call ptr @__errno_location()
  store i32 $not_supported, ptr %errno
  ret ptr null
allocate:
  %threads = call i64 @thread_count(i32 %wanted)
  %threads_bytes = mul i64 %threads, $thread_bytes
  %pool_bytes = add i64 %threads_bytes, $shared_bytes
  %bytes = add i64 %pool_bytes, $pool
  %model = call ptr @aligned_alloc(i64 $alignment, i64 %bytes)
  %has_failed = icmp eq ptr %model, null
  br i1 %has_failed, label %fail, label %fill
fill:
  ; Writing all of it spares the first call its page faults.
  call void @llvm.memset.p0.i64(ptr %model, i8 0, i64 $pool, i1 false)
$link_parts
  %has_entropy = call i1 @restore(ptr %model, i64 $first_state)
  br i1 %has_entropy, label %start, label %fail
start:
  call i32 @pthread_once(ptr @watching_forks, ptr @watch_forks)
  call void @start_threads(ptr %model, i64 %threads)
  ret ptr %model
fail:
  call void @free(ptr %model)
  ret ptr null
}

define void @public.reset(ptr %model) #0 {
  call i1 @restore(ptr %model, i64 $initial_state)
  ret void
}

define internal i32 @run_version(
    ptr %model, ptr %inputs, ptr %outputs, i32 %version, ptr %table) #0 {
entry:
  %buffers = alloca [$buffer_count x ptr]
  %is_here = call i1 @has_threads_here(ptr %model)
  br i1 %is_here, label %run, label %adopt
adopt:
  %threads_at = getelementptr i8, ptr %model, i64 $threads_at
  %threads = load i64, ptr %threads_at
  call void @start_threads(ptr %model, i64 %threads)
  call i1 @draw_entropy(ptr %model)
  br label %run
run:
  %current_at = getelementptr i8, ptr %model, i64 $current_at
  %current = load ptr, ptr %current_at
  %first = getelementptr i8, ptr %model, i64 $first_room
  %second = getelementptr i8, ptr %model, i64 $second_room
  %is_first = icmp eq ptr %current, %first
  %next = select i1 %is_first, ptr %second, ptr %first
  %attempt_at = getelementptr i8, ptr %model, i64 $attempt_at
  %attempt = load ptr, ptr %attempt_at
  %has_failed = icmp eq ptr %attempt, %current
  %mark = select i1 %has_failed, i64 0, i64 -1
$start_journals
  store atomic ptr %current, ptr %attempt_at release, align 8
  %weights_at = getelementptr i8, ptr %model, i64 $weights_at
$call_version
  %has_succeeded = icmp eq i32 %status, $success
  br i1 %has_succeeded, label %commit, label %exit
commit:
  store ptr %next, ptr %current_at
  br label %exit
exit:
  ret i32 %status
}

define void @public.destroy(ptr %model) #0 {
entry:
  %is_null = icmp eq ptr %model, null
  br i1 %is_null, label %release, label %look
look:
  %is_here = call i1 @has_threads_here(ptr %model)
  br i1 %is_here, label %stop, label %release
stop:
  %pool = getelementptr i8, ptr %model, i64 $pool
  call void @tflower_pool_stop(ptr %pool)
  br label %release
release:
  call void @free(ptr %model)
  ret void
}
