import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import ts from 'typescript-eslint';

export default defineConfig(
  { ignores: ['dist', 'build'] },
  js.configs.recommended,
  ts.configs.recommended,
  {
    files: ['agent/**/*.ts', 'scripts/**/*.ts'],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      '@typescript-eslint/no-non-null-assertion': 'error',
      '@typescript-eslint/switch-exhaustiveness-check': [
        'error',
        { considerDefaultExhaustiveForUnions: true },
      ],
    },
  },
  {
    files: ['agent/**/*.ts'],
    ignores: ['agent/lib/linux/**'],
    rules: {
      'no-restricted-imports': [
        'error',
        {
          paths: [{ name: 'koffi', message: 'Calls into libc belong in agent/lib/linux/.' }],
          patterns: [
            { regex: '/linux/', importNames: ['libc'], message: 'Wrap the call in agent/lib/linux/.' },
          ],
        },
      ],
    },
  },
  {
    files: ['test/**/*.ts'],
    rules: {
      'no-restricted-syntax': [
        'error',
        {
          selector:
            "CallExpression[callee.name='eventually'] MemberExpression[property.name=/^(rejects|resolves)$/]",
          message: 'A pending attempt can fail another test. Use eventuallyFails, or await the value.',
        },
      ],
    },
  },
  { rules: { '@typescript-eslint/no-unused-vars': ['error', { ignoreRestSiblings: true }] } },
);
