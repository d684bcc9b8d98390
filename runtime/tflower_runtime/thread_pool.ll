; A thread pool over pthreads. $pause is the target's hint for a spinning loop.
;
; The calling thread runs the program. For each parallel kernel it gives every thread, itself
; included, an even share of the tasks, so that the same rows go to the same core from layer to
; layer. A thread takes from the front of its own share and then from the back of the others'.
; The caller waits only for tasks that have been taken, so a worker that is asleep or has lost its
; core delays nothing. Every task runs in the float mode of the caller.
;
; A backward job swaps front and back, and takes its tasks in falling order. A loop that rereads more
; weights than a cache holds alternates, so that it starts each time with those that are still there.
;
; The pool is zeroed memory, 128 bytes to a line so that no two threads write to the same one:
;   line 0    i64 threads, i64 started workers, i32 sleepers, i32 stop
;   line 1    the mutex, and at byte 64 the condition that sleepers wait on
;   line 2+n  for thread n: i64 share (first | end << 32), i64 its tasks not yet finished,
;             ptr kernel, ptr buffers, i64 grain, i64 backward, i64 float mode,
;             and at byte 64 pthread_t, ptr pool, i64 n
;
; Each share has a copy of the job, since fetching a line from another core can take 0.5 us.

%Line = type [16 x i64]

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)

; Spins at first, and then lets other threads have the core. The number of spins is a judgement:
; some microseconds, in which a short kernel ends, against a system call for each yield.
define internal void @relax(i64 %rounds) nounwind {
  %is_early = icmp ult i64 %rounds, 512
  br i1 %is_early, label %spin, label %yield
spin:
  $pause
  ret void
yield:
  call i32 @sched_yield()
  ret void
}

; Runs the tasks from %from up to %to, of which there is at least one.
define internal void @run(ptr %kernel, ptr %buffers, i64 %from, i64 %to, i1 %backward) nounwind {
entry:
  br i1 %backward, label %falling, label %rising
rising:
  call void %kernel(ptr %buffers, i64 %from, i64 %to)
  ret void
falling:
  %end = phi i64 [%to, %entry], [%task, %falling]
  %task = sub i64 %end, 1
  call void %kernel(ptr %buffers, i64 %task, i64 %end)
  %is_last = icmp eq i64 %task, %from
  br i1 %is_last, label %exit, label %falling
exit:
  ret void
}

; Runs tasks from the share of thread %owner until it is empty.
define internal void @drain(ptr %pool, i64 %owner, i1 %is_own) nounwind {
entry:
  %line = add i64 %owner, 2
  %share = getelementptr %Line, ptr %pool, i64 %line
  %unfinished = getelementptr i64, ptr %share, i64 1
  %kernel_at = getelementptr i64, ptr %share, i64 2
  %buffers_at = getelementptr i64, ptr %share, i64 3
  %grain_at = getelementptr i64, ptr %share, i64 4
  %direction_at = getelementptr i64, ptr %share, i64 5
  %mode_at = getelementptr i64, ptr %share, i64 6
  br label %look
look:
  %done = phi i64 [0, %entry], [%done, %claim], [%more, %run]
  %seen = load atomic i64, ptr %share acquire, align 8
  %first = and i64 %seen, 4294967295
  %end = lshr i64 %seen, 32
  %has_tasks = icmp ult i64 %first, %end
  br i1 %has_tasks, label %claim, label %empty
claim:
  %likely = load atomic ptr, ptr %buffers_at monotonic, align 8
  call void @llvm.prefetch.p0(ptr %likely, i32 0, i32 3, i32 1)
  %left = sub i64 %end, %first
  %half = lshr i64 %left, 1
  %grain = load atomic i64, ptr %grain_at monotonic, align 8
  %wanted = call i64 @llvm.umax.i64(i64 %half, i64 %grain)
  %count = call i64 @llvm.umin.i64(i64 %wanted, i64 %left)
  %direction = load atomic i64, ptr %direction_at monotonic, align 8
  %backward = trunc i64 %direction to i1
  %takes_front = xor i1 %is_own, %backward
  %without_front = add i64 %seen, %count
  %count_high = shl i64 %count, 32
  %without_back = sub i64 %seen, %count_high
  %rest = select i1 %takes_front, i64 %without_front, i64 %without_back
  %exchange = cmpxchg ptr %share, i64 %seen, i64 %rest acq_rel monotonic
  %is_claimed = extractvalue {i64, i1} %exchange, 1
  br i1 %is_claimed, label %run, label %look
run:
  ; The job cannot change while these tasks are unfinished, so it is read only now.
  %kernel = load ptr, ptr %kernel_at
  %buffers = load ptr, ptr %buffers_at
  %mode = load i64, ptr %mode_at
  call void @$set_mode(i64 %mode)
  %back = sub i64 %end, %count
  %from = select i1 %takes_front, i64 %first, i64 %back
  %to = add i64 %from, %count
  call void @run(ptr %kernel, ptr %buffers, i64 %from, i64 %to, i1 %backward)
  %more = add i64 %done, %count
  br label %look
empty:
  %has_run = icmp ne i64 %done, 0
  br i1 %has_run, label %report, label %exit
report:
  atomicrmw sub ptr %unfinished, i64 %done release
  br label %exit
exit:
  ret void
}

define internal void @work(ptr %pool, i64 %me) nounwind {
entry:
  %threads = load i64, ptr %pool
  br label %next
next:
  %step = phi i64 [0, %entry], [%following, %next]
  %ahead = add i64 %me, %step
  %wraps = icmp uge i64 %ahead, %threads
  %wrapped = sub i64 %ahead, %threads
  %owner = select i1 %wraps, i64 %wrapped, i64 %ahead
  %is_own = icmp eq i64 %step, 0
  call void @drain(ptr %pool, i64 %owner, i1 %is_own)
  %following = add i64 %step, 1
  %is_last = icmp eq i64 %following, %threads
  br i1 %is_last, label %exit, label %next
exit:
  ret void
}

define internal i1 @has_tasks(ptr %share) nounwind {
  %seen = load atomic i64, ptr %share seq_cst, align 8
  %first = and i64 %seen, 4294967295
  %end = lshr i64 %seen, 32
  %has_tasks = icmp ult i64 %first, %end
  ret i1 %has_tasks
}

define internal ptr @worker(ptr %share) nounwind {
entry:
  %pool_at = getelementptr i64, ptr %share, i64 9
  %pool = load ptr, ptr %pool_at
  %me_at = getelementptr i64, ptr %share, i64 10
  %me = load i64, ptr %me_at
  %sleepers = getelementptr i32, ptr %pool, i64 4
  %stop_at = getelementptr i32, ptr %pool, i64 5
  %mutex = getelementptr %Line, ptr %pool, i64 1, i64 0
  %condition = getelementptr %Line, ptr %pool, i64 1, i64 8
  br label %look
look:
  %rounds = phi i64 [0, %entry], [0, %busy], [%more_rounds, %wait], [0, %awake]
  %is_needed = call i1 @has_tasks(ptr %share)
  br i1 %is_needed, label %busy, label %idle
busy:
  call void @work(ptr %pool, i64 %me)
  br label %look
idle:
  ; About a millisecond, which bridges serial kernels and calls that follow each other closely.
  ; A judgement between the cost of waking a thread and that of a core that spins.
  %has_waited = icmp ugt i64 %rounds, 2500
  ; A daemon thread may still be handing out tasks when the process exits and stops the pool.
  %order = load atomic i32, ptr %stop_at monotonic, align 4
  %is_dismissed = icmp ne i32 %order, 0
  %is_tired = or i1 %has_waited, %is_dismissed
  br i1 %is_tired, label %tired, label %wait
wait:
  call void @relax(i64 %rounds)
  %more_rounds = add i64 %rounds, 1
  br label %look
tired:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i32 1 seq_cst
  %is_needed_now = call i1 @has_tasks(ptr %share)
  %stop = load i32, ptr %stop_at
  %is_stopping = icmp ne i32 %stop, 0
  %stays_up = or i1 %is_needed_now, %is_stopping
  br i1 %stays_up, label %awake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %awake
awake:
  atomicrmw sub ptr %sleepers, i32 1 seq_cst
  %stop_now = load i32, ptr %stop_at
  call i32 @pthread_mutex_unlock(ptr %mutex)
  %goes_on = icmp eq i32 %stop_now, 0
  br i1 %goes_on, label %look, label %exit
exit:
  ret ptr null
}

define internal void @wake(ptr %pool, i32 %stop) nounwind {
  %stop_at = getelementptr i32, ptr %pool, i64 5
  %mutex = getelementptr %Line, ptr %pool, i64 1, i64 0
  %condition = getelementptr %Line, ptr %pool, i64 1, i64 8
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw or ptr %stop_at, i32 %stop monotonic
  call i32 @pthread_cond_broadcast(ptr %condition)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

; Starts the workers of a zeroed pool. The share of one that cannot start is taken by the others.
define void @tflower_pool_start(ptr %pool, i64 %threads) nounwind {
entry:
  store i64 %threads, ptr %pool
  %started = getelementptr i64, ptr %pool, i64 1
  %mutex = getelementptr %Line, ptr %pool, i64 1, i64 0
  %condition = getelementptr %Line, ptr %pool, i64 1, i64 8
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  br label %next
next:
  %last = phi i64 [0, %entry], [%number, %create]
  store i64 %last, ptr %started
  %number = add i64 %last, 1
  %is_wanted = icmp ult i64 %number, %threads
  br i1 %is_wanted, label %create, label %exit
create:
  %line = add i64 %number, 2
  %share = getelementptr %Line, ptr %pool, i64 %line, i64 0
  %thread = getelementptr %Line, ptr %pool, i64 %line, i64 8
  %pool_at = getelementptr %Line, ptr %pool, i64 %line, i64 9
  %number_at = getelementptr %Line, ptr %pool, i64 %line, i64 10
  store ptr %pool, ptr %pool_at
  store i64 %number, ptr %number_at
  %error = call i32 @pthread_create(ptr %thread, ptr null, ptr @worker, ptr %share)
  %is_running = icmp eq i32 %error, 0
  br i1 %is_running, label %next, label %exit
exit:
  ret void
}

define void @tflower_pool_stop(ptr %pool) nounwind {
entry:
  call void @wake(ptr %pool, i32 1)
  %started_at = getelementptr i64, ptr %pool, i64 1
  %started = load i64, ptr %started_at
  br label %next
next:
  %number = phi i64 [%started, %entry], [%lower, %join]
  %is_done = icmp eq i64 %number, 0
  br i1 %is_done, label %exit, label %join
join:
  %line = add i64 %number, 2
  %thread_at = getelementptr %Line, ptr %pool, i64 %line, i64 8
  %thread = load i64, ptr %thread_at
  call i32 @pthread_join(i64 %thread, ptr null)
  %lower = sub i64 %number, 1
  br label %next
exit:
  ret void
}

; Runs %kernel on the tasks from 0 up to %tasks, which is below 2^32.
define void @tflower_run_tasks(ptr %pool, ptr %kernel, ptr %buffers, i64 %tasks, i1 %backward) nounwind {
entry:
  %threads = load i64, ptr %pool
  %is_alone = icmp ule i64 %threads, 1
  br i1 %is_alone, label %alone, label %publish
alone:
  call void @run(ptr %kernel, ptr %buffers, i64 0, i64 %tasks, i1 %backward)
  ret void
publish:
  %even = udiv i64 %tasks, %threads
  ; A claim takes at least a 32nd of a share. A judgement between atomic operations and balance.
  %small = lshr i64 %even, 5
  %grain = add i64 %small, 1
  %mode = call i64 @$get_mode()
  %direction = zext i1 %backward to i64
  br label %share_out
share_out:
  %above = phi i64 [%threads, %publish], [%number, %share_out]
  %end = phi i64 [%tasks, %publish], [%first, %share_out]
  %number = sub i64 %above, 1
  %scaled = mul i64 %tasks, %number
  %first = udiv i64 %scaled, %threads
  %count = sub i64 %end, %first
  %end_high = shl i64 %end, 32
  %range = or i64 %first, %end_high
  %line = add i64 %number, 2
  %share = getelementptr %Line, ptr %pool, i64 %line
  %count_at = getelementptr i64, ptr %share, i64 1
  %kernel_at = getelementptr i64, ptr %share, i64 2
  %buffers_at = getelementptr i64, ptr %share, i64 3
  %grain_at = getelementptr i64, ptr %share, i64 4
  %direction_at = getelementptr i64, ptr %share, i64 5
  %mode_at = getelementptr i64, ptr %share, i64 6
  store atomic i64 %count, ptr %count_at monotonic, align 8
  store ptr %kernel, ptr %kernel_at
  store atomic ptr %buffers, ptr %buffers_at monotonic, align 8
  store atomic i64 %grain, ptr %grain_at monotonic, align 8
  store atomic i64 %direction, ptr %direction_at monotonic, align 8
  store i64 %mode, ptr %mode_at
  store atomic i64 %range, ptr %share release, align 8
  %is_shared = icmp eq i64 %number, 0
  br i1 %is_shared, label %check_sleepers, label %share_out
check_sleepers:
  fence seq_cst
  %sleepers_at = getelementptr i32, ptr %pool, i64 4
  %sleepers = load atomic i32, ptr %sleepers_at seq_cst, align 4
  %all_awake = icmp eq i32 %sleepers, 0
  br i1 %all_awake, label %join_in, label %wake
wake:
  call void @wake(ptr %pool, i32 0)
  br label %join_in
join_in:
  call void @work(ptr %pool, i64 0)
  br label %look
look:
  %owner = phi i64 [0, %join_in], [%owner, %wait], [%following, %finished]
  %rounds = phi i64 [0, %join_in], [%more_rounds, %wait], [%rounds, %finished]
  %own_line = add i64 %owner, 2
  %unfinished = getelementptr %Line, ptr %pool, i64 %own_line, i64 1
  %left = load atomic i64, ptr %unfinished acquire, align 8
  %is_finished = icmp eq i64 %left, 0
  br i1 %is_finished, label %finished, label %wait
wait:
  call void @relax(i64 %rounds)
  %more_rounds = add i64 %rounds, 1
  br label %look
finished:
  %following = add i64 %owner, 1
  %is_last = icmp eq i64 %following, %threads
  br i1 %is_last, label %exit, label %look
exit:
  ret void
}
