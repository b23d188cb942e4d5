/* Uses the kind of Windows object that its input names. What it prints would differ if an earlier run had left anything behind. */
#include <stdio.h>
#include <string.h>
#include <windows.h>

static char text[64];
static HANDLE early_event, mutex, semaphore;
static CRITICAL_SECTION section;
static CONDITION_VARIABLE condition;
static volatile LONG total;
static int *volatile nowhere;

static int is(const char *word) { return strncmp(text, word, strlen(word)) == 0; }

static HANDLE start(LPTHREAD_START_ROUTINE work) { return CreateThread(NULL, 0, work, NULL, 0, NULL); }

static DWORD finish(HANDLE thread) {
    DWORD code = 0;
    WaitForSingleObject(thread, INFINITE);
    GetExitCodeThread(thread, &code);
    CloseHandle(thread);
    return code;
}

static DWORD WINAPI compute(void *unused) {
    if (strchr(text, '!')) *nowhere = 1;
    return strlen(text);
}

/* Started before the input is read, as a pool's worker is. */
static DWORD WINAPI wait_for_work(void *unused) {
    WaitForSingleObject(early_event, INFINITE);
    return compute(NULL);
}

static DWORD WINAPI add_under_mutex(void *unused) {
    for (int round = 0; round < 5; round++) {
        WaitForSingleObject(mutex, INFINITE);
        LONG before = total;
        Sleep(0);
        total = before + 1;
        ReleaseMutex(mutex);
    }
    return ReleaseSemaphore(semaphore, 1, NULL);
}

static DWORD WINAPI abandon(void *unused) { return WaitForSingleObject(mutex, INFINITE); }

static DWORD WINAPI announce(void *unused) {
    EnterCriticalSection(&section);
    total = 7;
    WakeConditionVariable(&condition);
    LeaveCriticalSection(&section);
    return 0;
}

static DWORD WINAPI sleep_alertably(void *unused) { return total ? 0 : SleepEx(INFINITE, TRUE); }

static void CALLBACK on_call(ULONG_PTR value) { total = value; }

static void CALLBACK on_pool(PTP_CALLBACK_INSTANCE instance, void *context, PTP_WORK work) { InterlockedIncrement(&total); }

static void use_mutex(void) {
    semaphore = CreateSemaphoreA(NULL, 0, 2, NULL);
    HANDLE threads[] = {start(add_under_mutex), start(add_under_mutex)};
    for (int index = 0; index < 2; index++) WaitForSingleObject(semaphore, INFINITE);
    printf("%lu ", WaitForMultipleObjects(2, threads, TRUE, INFINITE));
    finish(start(abandon));
    printf("%lx ", WaitForSingleObject(mutex, 0));
}

static void use_timer(void) {
    HANDLE waited[] = {early_event, CreateWaitableTimerA(NULL, TRUE, NULL)};
    LARGE_INTEGER in_30_ms = {.QuadPart = -300000}, before, after, rate;
    QueryPerformanceCounter(&before);
    SetWaitableTimer(waited[1], &in_30_ms, 0, NULL, NULL, FALSE);
    printf("%lu ", WaitForMultipleObjects(2, waited, FALSE, 5000));
    printf("%lu ", WaitForSingleObject(early_event, 10));
    QueryPerformanceCounter(&after);
    QueryPerformanceFrequency(&rate);
    printf("%d ", (after.QuadPart - before.QuadPart) * 1000 / rate.QuadPart >= 35);
}

static void use_registry(void) {
    DWORD runs = 0, size = sizeof runs, made;
    HKEY key;
    RegCreateKeyExA(HKEY_CURRENT_USER, "Software\\Objects", 0, NULL, 0, KEY_ALL_ACCESS, NULL, &key, &made);
    RegQueryValueExA(key, "runs", NULL, NULL, (BYTE *)&runs, &size);
    runs++;
    RegSetValueExA(key, "runs", 0, REG_DWORD, (BYTE *)&runs, size);
    RegQueryValueExA(key, "runs", NULL, NULL, (BYTE *)&total, &size);
    printf("%lu %d ", made, GlobalFindAtomA("objects") != 0);
    GlobalAddAtomA("objects");
}

int main(int count, char **words) {
    early_event = CreateEventA(NULL, TRUE, FALSE, "early");
    mutex = CreateMutexA(NULL, FALSE, NULL);
    InitializeCriticalSection(&section);
    HANDLE worker = start(wait_for_work);
    fread(text, 1, sizeof text - 1, fopen(words[1], "rb"));
    if (is("thread")) total = finish(start(compute));
    if (is("worker")) SetEvent(OpenEventA(EVENT_ALL_ACCESS, FALSE, "early")), total = finish(worker);
    if (is("mutex")) use_mutex();
    if (is("timer")) use_timer();
    if (is("registry")) use_registry();
    if (is("condition")) {
        EnterCriticalSection(&section);
        start(announce);
        while (!total) SleepConditionVariableCS(&condition, &section, INFINITE);
    }
    if (is("call")) {
        HANDLE sleeper = start(sleep_alertably);
        QueueUserAPC(on_call, sleeper, 9);
        finish(sleeper);
    }
    if (is("pool")) {
        PTP_WORK work = CreateThreadpoolWork(on_pool, NULL, NULL);
        for (int index = 0; index < 3; index++) SubmitThreadpoolWork(work);
        WaitForThreadpoolWorkCallbacks(work, FALSE);
    }
    if (is("suspend")) printf("%lu ", SuspendThread(worker)), printf("%lu ", ResumeThread(worker));
    if (is("terminate")) TerminateThread(worker, 4), total = finish(worker);
    if (is("deadlock")) finish(worker);
    printf("%ld %lu\n", total, WaitForSingleObject(early_event, 0));
    return 0;
}
