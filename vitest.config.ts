import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: 'test/lab/build.ts',
    setupFiles: 'test/lab/each-file.ts',
    testTimeout: 60_000,
    hookTimeout: 120_000,
  },
});
