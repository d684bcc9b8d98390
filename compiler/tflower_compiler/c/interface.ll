; The functions of the C header. object_file.py fills in the sizes, and gives them their names.
;
; A model is one allocation. In order, it holds the context that the program takes, two pointers
; to the current state and the next, room for both states, the arena, and the thread pool.
; A call reads the current state and writes the next, and the two change places if it succeeds.

; The weights, the initial state, and the variables that never change. They are written into the
; finished object, so LLVM must not take the zeros at their word.
@constants = internal externally_initialized constant <{ [$marker_bytes x i8], [$rest_bytes x i8] }>
  <{ [$marker_bytes x i8] c"$marker", [$rest_bytes x i8] zeroinitializer }>, align $alignment

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i1024 @llvm.ctpop.i1024(i1024)
declare i32 @llvm.smax.i32(i32, i32)
declare i32 @llvm.smin.i32(i32, i32)

declare i32 @$entry(ptr, ptr)
declare void @tflower_pool_start(ptr, i64)
declare void @tflower_pool_stop(ptr)

; A cpu_set_t has 1024 bits, and no pool has more threads than that.
define internal i64 @thread_count(i32 %wanted) nounwind {
entry:
  %cores = alloca i1024, align 8
  %is_given = icmp sgt i32 %wanted, 0
  br i1 %is_given, label %limit, label %count
count:
  store i1024 0, ptr %cores, align 8
  call i32 @sched_getaffinity(i32 0, i64 128, ptr %cores)
  %set = load i1024, ptr %cores, align 8
  %members = call i1024 @llvm.ctpop.i1024(i1024 %set)
  %available = trunc i1024 %members to i32
  br label %limit
limit:
  %chosen = phi i32 [%wanted, %entry], [%available, %count]
  %some = call i32 @llvm.smax.i32(i32 %chosen, i32 1)
  %limited = call i32 @llvm.smin.i32(i32 %some, i32 1024)
  %threads = zext i32 %limited to i64
  ret i64 %threads
}

define ptr @public.create(i32 %wanted) nounwind {
entry:
  %threads = call i64 @thread_count(i32 %wanted)
  %threads_bytes = mul i64 %threads, $thread_bytes
  %bytes = add i64 %threads_bytes, $fixed_bytes
  %model = call ptr @aligned_alloc(i64 $alignment, i64 %bytes)
  %has_failed = icmp eq ptr %model, null
  br i1 %has_failed, label %exit, label %fill
fill:
  ; The pool needs zeros. Writing the rest too spares the first call its page faults.
  call void @llvm.memset.p0.i64(ptr %model, i8 0, i64 %bytes, i1 false)
$link_parts
  call void @public.reset(ptr %model)
  call void @tflower_pool_start(ptr %pool, i64 %threads)
  br label %exit
exit:
  ret ptr %model
}

define void @public.reset(ptr %model) nounwind {
  %current_at = getelementptr i8, ptr %model, i64 $current_at
  %current = load ptr, ptr %current_at
  %initial = getelementptr i8, ptr @constants, i64 $initial_state
  call void @llvm.memcpy.p0.p0.i64(ptr %current, ptr %initial, i64 $state_bytes, i1 false)
  ret void
}

define i32 @public.run(ptr %model, ptr %inputs, ptr %outputs) nounwind {
entry:
  %buffers = alloca [$buffer_count x ptr]
  %current_at = getelementptr i8, ptr %model, i64 $current_at
  %next_at = getelementptr i8, ptr %model, i64 $next_at
  %current = load ptr, ptr %current_at
  %next = load ptr, ptr %next_at
$gather_buffers
  %status = call i32 @$entry(ptr %model, ptr %buffers)
  %has_succeeded = icmp eq i32 %status, $success
  br i1 %has_succeeded, label %commit, label %exit
commit:
  store ptr %next, ptr %current_at
  store ptr %current, ptr %next_at
  br label %exit
exit:
  ret i32 %status
}

define void @public.destroy(ptr %model) nounwind {
entry:
  %is_null = icmp eq ptr %model, null
  br i1 %is_null, label %exit, label %release
release:
  %pool = getelementptr i8, ptr %model, i64 $pool
  call void @tflower_pool_stop(ptr %pool)
  call void @free(ptr %model)
  br label %exit
exit:
  ret void
}
